"""Mistakes that lazy and compiled frameworks are known for."""

import numpy as np
import pytest

import jtvm as jt
from jtvm import nn


@pytest.fixture(autouse=True, params=[1, 0], ids=["scheduled", "plain loops"])
def _every_kind_of_schedule(request):
    with jt.flag_scope(enable_tuner=request.param):
        yield


def test_a_long_float32_reduction_does_not_drift():
    x = jt.array(np.full((5, 700, 900), 0.1, "float32"))
    assert (x.mean().item(), x.sum().item()) == pytest.approx((0.1, 315_000), rel=1e-5)


def test_a_strided_array_is_read_in_its_logical_order():
    base = np.arange(24, dtype="float32").reshape(2, 3, 4)
    x = jt.array(base.transpose(2, 0, 1)[::-2, :, 1:])
    assert x.tolist() == [[[7, 11], [19, 23]], [[5, 9], [17, 21]]]
    for view in (np.asfortranarray(base), np.broadcast_to(base[0, 0], (3, 4)), base.astype(">f4")):
        np.testing.assert_array_equal((jt.array(view) + 1).numpy(), view + 1)


def test_an_assignment_through_two_subscripts_arrives():
    grid = jt.zeros((2, 3))
    grid[1][0] = 5
    assert grid.tolist() == [[0, 0, 0], [5, 0, 0]]


def test_an_empty_batch_is_resized():
    resized = nn.Resize((6, 4), mode="nearest")(jt.zeros((0, 2, 3, 2))).numpy()
    assert (resized.shape, resized.dtype) == ((0, 2, 6, 4), "float32")


def test_a_window_may_be_as_large_as_the_input_and_no_larger():
    x = jt.ones((1, 2, 4, 4))
    with pytest.raises(ValueError, match=r"1, ?2, ?4, ?4") as error:
        nn.AvgPool2d(7)(x)
    assert "7" in str(error.value)
    np.testing.assert_array_equal(
        nn.AvgPool2d(4)(x).numpy(), np.ones((1, 2, 1, 1), "f"), strict=True
    )


def test_parameters_in_a_container_are_saved_and_loaded(tmp_path):
    class Gains(nn.Module):
        def __init__(self, value):
            self.gains = nn.ParameterList([jt.full((2,), value), jt.full((3,), -value)])

    Gains(4.0).save(tmp_path / "gains.pkl")
    model = Gains(1.0)
    model.load(tmp_path / "gains.pkl")
    assert [p.numpy().tolist() for p in model.parameters()] == [[4, 4], [-4, -4, -4]]


def test_max_and_argmax_stop_at_nan():
    x = jt.array(np.array([[np.nan, 1, 2], [3, np.nan, 9], [4, 8, 8]], "float32"))
    index, value = jt.argmax(x, 1)
    assert index.tolist() == [0, 1, 1]
    np.testing.assert_array_equal([value.numpy(), x.max(1).numpy()], [[np.nan, np.nan, 8]] * 2)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_nan_is_found_in_every_lane_and_in_the_tail(axis):
    data = np.random.default_rng(0).integers(9, size=(140, 131)).astype("float32")
    np.fill_diagonal(data, np.nan)
    x = jt.array(data if axis else data.T)
    results = jt.fetch_sync([x.argmax(axis)[0], x.argmin(axis)[0], x.max(axis), x.min(axis)])
    np.testing.assert_array_equal(
        results, [data.argmax(1), data.argmin(1), data.max(1), data.min(1)]
    )


def test_equal_constants_keep_their_own_gradients():
    a, b = jt.ones((2,)), jt.ones((2,))
    assert [g.tolist() for g in jt.grad((2 * a + 5 * b).sum(), [a, b])] == [[2, 2], [5, 5]]


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.LayerNorm(4), (1, 4)),
        (lambda: nn.GroupNorm(1, 2), (1, 2, 2)),
        (lambda: nn.BatchNorm(1), (2, 1, 2, 1)),
        (lambda: nn.InstanceNorm(1), (1, 1, 2, 2)),
    ],
    ids=["layer", "group", "batch", "instance"],
)
def test_normalisation_works_far_from_zero(layer, shape):
    x = jt.array(np.array([9000, 9001, 9002, 9003], "float32").reshape(shape))
    expected = [-1.3416, -0.4472, 0.4472, 1.3416]
    np.testing.assert_allclose(layer()(x).numpy().ravel(), expected, atol=1e-3)


def test_an_integer_wraps_before_it_is_widened():
    x = jt.array(np.array([2_000_000_000, 7], "int32"))
    assert (x + x).int64().tolist() == [-294967296, 14]
    small = jt.array(np.array([100, -128], "int8"))
    assert ((small + small).int32().tolist(), (-small).float32().tolist()) == (
        [-56, 0],
        [-100, -128],
    )
