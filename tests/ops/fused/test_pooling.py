from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import jtvm as jt
from jtvm import nn
from tests.ops.fused.oracle import check, normal

IMAGES = (2, 3, 7, 10)
WINDOWS = [
    {"kernel_size": 2},
    {"kernel_size": 3, "stride": 2, "padding": 1},
    {"kernel_size": (2, 3), "stride": 2, "padding": 1, "ceil_mode": True},
    {"kernel_size": (7, 10)},
]


@pytest.mark.parametrize("options", [*WINDOWS, {"kernel_size": 2, "stride": 1, "dilation": 3}])
def test_max_pool(options):
    check(partial(nn.max_pool2d, **options), partial(F.max_pool2d, **options), normal(IMAGES))


def test_second_derivative_of_max_pool():
    check(nn.MaxPool2d(3, 2, 1), torch.nn.MaxPool2d(3, 2, 1), normal(IMAGES), order=2)


def test_the_first_of_tied_maxima_gets_the_gradient():
    check(nn.MaxPool2d(3, 2, 1), torch.nn.MaxPool2d(3, 2, 1), [np.sign(*normal(IMAGES))])


def test_nan_wins_and_gets_the_gradient():
    x = jt.array([[[[1.0, np.nan], [3.0, 2.0]]]])
    y = nn.max_pool2d(x, 2)
    assert np.isnan(y.item())
    assert jt.grad(y, x).numpy().ravel().tolist() == [0, 1, 0, 0]


def test_indices_never_name_the_padding():
    pixels = np.random.default_rng(0).integers(0, 2, IMAGES).astype("uint8") * 200
    pixels[0] = 0
    values, indices = nn.max_pool2d(jt.array(pixels), 3, 2, 1, return_indices=True)
    expected = F.max_pool2d(torch.tensor(pixels).double(), 3, 2, 1, return_indices=True)
    assert values.dtype == "uint8"
    np.testing.assert_array_equal(values.numpy(), expected[0].numpy())
    np.testing.assert_array_equal(indices.numpy(), expected[1].numpy())


def test_min_pool():
    check(lambda x: nn.pool(x, 2, "minimum"), lambda x: -F.max_pool2d(-x, 2), normal(IMAGES))


@pytest.mark.parametrize("count_include_pad", [True, False])
@pytest.mark.parametrize("options", WINDOWS)
def test_average_pool(options, count_include_pad):
    options = {**options, "count_include_pad": count_include_pad}
    check(partial(nn.avg_pool2d, **options), partial(F.avg_pool2d, **options), normal(IMAGES))


@pytest.mark.parametrize("size", [1, (3, 4), (None, 5), (9, 1)])
def test_adaptive_average_pool(size):
    check(nn.AdaptiveAvgPool2d(size), torch.nn.AdaptiveAvgPool2d(size), normal(IMAGES))


@pytest.mark.parametrize("name", ["MaxPool2d", "AvgPool2d", "AdaptiveAvgPool2d"])
def test_empty_batch(name):
    check(getattr(nn, name)(2), getattr(torch.nn, name)(2), normal((0, 2, 4, 4)))


@pytest.mark.parametrize("layer", [nn.AvgPool2d, nn.MaxPool2d])
def test_a_window_may_be_as_large_as_the_input_and_no_larger(layer):
    x = jt.ones((1, 2, 4, 4))
    np.testing.assert_array_equal(layer(4)(x).numpy(), np.ones((1, 2, 1, 1)))
    with pytest.raises(ValueError, match=r"7x7.*\[1, 2, 4, 4\]"):
        layer(7)(x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"padding": 2}, "more than half the window"),
        ({"stride": 1.5}, "stride is one integer or two, not 1.5"),
        ({"op": "median"}, "not 'median'"),
        ({"op": "mean", "return_indices": True}, "return_indices"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        nn.Pool(2, **options)
