import numpy as np
import pytest

import jtvm as jt
from jtvm.loss3d import ChamferLoss, EarthMoverDistance, chamfer_loss, earth_mover_distance
from tests.ops.checks import assert_close, assert_same, sample


def test_chamfer_has_no_slope_where_points_meet_and_shows_nan():
    a, b = jt.array([[[0.0, 0, 0], [3, 4, 0]]]), jt.array([[[9.0, 9, 9], [0, 0, 0]]])
    loss = ChamferLoss("sum")(a, b)
    assert_same(loss, 5)
    assert_close(jt.grad(loss, a), [[[0, 0, 0], [0.6, 0.8, 0]]])
    assert_same(chamfer_loss(a, [[[9, 9, 9], [0, np.nan, 0]]], "sum"), np.nan)


def test_emd_matches_each_point_with_its_displaced_copy():
    corners = np.array([[[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1]]] * 2, "float32")
    shifts = sample(2, 5, 3) / 50
    a, b = jt.array(corners), jt.array((corners + shifts)[:, ::-1])
    losses = earth_mover_distance(a, b, None)
    by_a, by_b = jt.grad(losses, [a, b])
    jt.sync([losses, by_a, by_b])
    assert_close(losses, (shifts**2).sum((1, 2)), 1e-4)
    assert_close(by_a, -2 * shifts, 1e-4)
    assert_close(by_b, 2 * shifts[:, ::-1], 1e-4)


def test_emd_sends_the_surplus_far_where_chamfer_does_not():
    a, b = jt.array([[[0.0, 0, 0, 1]]]), jt.array([[[0.0, 1]]])
    assert_same(chamfer_loss(a, b, dims="BCN"), 0)
    assert_close(EarthMoverDistance(dims="BCN")(a, b), 1, 1e-4)
    assert_close(EarthMoverDistance()(a, b, "mean", dims="BCN"), 1, 1e-4)


@pytest.mark.parametrize("loss", [chamfer_loss, earth_mover_distance])
def test_bad_input_is_named(loss):
    points = jt.ones(2, 5, 3)
    with pytest.raises(ValueError, match=r"not \[2, 5, 3\] and \[1, 5, 3\]"):
        loss(points, points[:1])
    with pytest.raises(ValueError, match="has no points"):
        loss(points, points[:, :0])
    with pytest.raises(ValueError, match="not 'max'"):
        loss(points, points, "max")
