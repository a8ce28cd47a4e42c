import numpy as np
import pytest
import torch
import torch.nn.functional as F

import jtvm as jt
from jtvm import nn
from tests.ops.fused.oracle import assert_close, check, normal


def batch_norm(x, *affine):
    return nn.batch_norm(x, jt.zeros(x.shape[1:2]), jt.ones(x.shape[1:2]), *affine, training=True)


def torch_batch_norm(x, *affine):
    return F.batch_norm(x, None, None, *affine, training=True)


def layer_norms(*features):
    return (
        lambda x, *affine: nn.layer_norm(x, features, *affine),
        lambda x, *affine: F.layer_norm(x, features, *affine),
    )


def group_norms(groups):
    return (
        lambda x, *affine: nn.group_norm(x, groups, *affine),
        lambda x, *affine: F.group_norm(x, groups, *affine),
    )


@pytest.mark.parametrize(("shape", "order"), [((3, 5, 4, 7), 2), ((9, 3), 1), ((2, 1, 3, 2, 3), 1)])
def test_batch_norm(shape, order):
    check(batch_norm, torch_batch_norm, normal(shape, shape[1:2], shape[1:2]), order)


@pytest.mark.parametrize(
    ("shape", "features", "order"),
    [((3, 2, 19), (19,), 2), ((3, 4, 5), (4, 5), 1), ((7,), (7,), 1)],
)
def test_layer_norm(shape, features, order):
    check(*layer_norms(*features), normal(shape, features, features), order)


@pytest.mark.parametrize(
    ("shape", "groups", "order"), [((2, 6, 3, 5), 3, 2), ((3, 8), 2, 1), ((1, 3, 7), 3, 1)]
)
def test_group_norm(shape, groups, order):
    check(*group_norms(groups), normal(shape, shape[1:2], shape[1:2]), order)


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_dtypes_without_parameters(dtype):
    check(*layer_norms(9), normal((3, 9)), dtype=dtype)


def test_numbers_as_scale_and_shift():
    check(
        lambda x: nn.layer_norm(x, 9, 2.0, -1),
        lambda x: F.layer_norm(x, (9,)) * 2 - 1,
        normal((3, 9)),
    )


@pytest.mark.parametrize(("dtype", "offset"), [("float32", 9000), ("float64", 1e12)])
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.LayerNorm(4), (1, 4)),
        (lambda: nn.BatchNorm(1), (4, 1)),
        (lambda: nn.GroupNorm(1, 2), (1, 2, 2)),
    ],
)
def test_data_far_from_zero(layer, shape, dtype, offset):
    x = jt.array(offset + np.arange(4).reshape(shape), dtype=dtype)
    expected = [-1.3416, -0.4472, 0.4472, 1.3416]
    np.testing.assert_allclose(layer()(x).numpy().ravel(), expected, atol=1e-3)


def test_constant_data_gives_zeros():
    x = jt.array(np.full((3, 9), 123456.7, "float32"))
    np.testing.assert_array_equal(nn.layer_norm(x, 9).numpy(), np.zeros((3, 9)))


def test_running_statistics_then_inference():
    ours, theirs = nn.BatchNorm(5, momentum=0.3), torch.nn.BatchNorm2d(5, momentum=0.3).double()
    for batch in normal((3, 5, 4, 7), (3, 5, 4, 7)):
        ours(jt.array(2 * batch + 1))
        theirs(torch.tensor(2 * batch + 1))
        assert_close(ours.running_mean, theirs.running_mean)
        assert_close(ours.running_var, theirs.running_var)
    assert ours.running_mean.is_stop_grad()
    check(ours.eval(), theirs.eval(), normal((3, 5, 4, 7)))
    assert_close(ours.running_mean, theirs.running_mean)


@pytest.mark.parametrize(
    "layer", [lambda: nn.BatchNorm(4), lambda: nn.GroupNorm(2, 4), lambda: nn.LayerNorm(3)]
)
def test_an_empty_batch_changes_nothing(layer):
    norm = layer()
    before = norm.state_dict(to="numpy")
    y = norm(jt.zeros((0, 4, 3)))
    assert y.numpy().shape == (0, 4, 3)
    assert not jt.grad(y, norm.weight).numpy().any()
    np.testing.assert_equal(norm.state_dict(to="numpy"), before)


def test_one_value_per_channel_leaves_finite_statistics():
    norm = nn.BatchNorm(3)
    assert not norm(jt.array([[1.0, 2.0, 3.0]])).numpy().any()
    np.testing.assert_allclose(norm.running_var.numpy(), 0.9)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda: nn.BatchNorm(3), r"\[2, 4, 5\] needs a weight of shape \[4\], not \[3\]"),
        (lambda: nn.BatchNorm(3, affine=False), r"running_mean of shape \[4\], not \[3\]"),
        (lambda: nn.LayerNorm(4), r"\[2, 4, 5\] must end in \[4\]"),
        (lambda: nn.LayerNorm(5, eps=-1), "eps must be at least 0, not -1"),
        (lambda: nn.GroupNorm(3, 6), "do not make 3 equal groups"),
        (lambda: nn.GroupNorm(2, 6, affine=False), r"\[N, 6, ...\], not \[2, 4, 5\]"),
    ],
)
def test_bad_arguments(layer, message):
    with pytest.raises(ValueError, match=message):
        layer()(jt.ones((2, 4, 5)))
