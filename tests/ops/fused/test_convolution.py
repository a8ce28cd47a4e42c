from functools import partial

import pytest
import torch.nn.functional as F

import jtvm as jt
from jtvm import nn
from tests.ops.fused.oracle import check, normal


@pytest.mark.parametrize(
    ("images", "filters", "options"),
    [
        ((2, 3, 7, 9), (5, 3, 3, 3), {"padding": 1}),
        ((2, 3, 8, 9), (4, 3, 3, 2), {"stride": (2, 3), "padding": (2, 0), "dilation": (2, 1)}),
        ((3, 6, 5, 5), (4, 3, 2, 3), {"groups": 2, "stride": 2}),
        ((1, 3, 5, 4), (3, 1, 3, 3), {"groups": 3, "padding": 1}),
        ((1, 1, 3, 3), (1, 1, 3, 3), {}),
        ((0, 3, 5, 5), (2, 3, 1, 1), {}),
    ],
)
def test_conv2d(images, filters, options):
    arrays = normal(images, filters, filters[:1])
    check(partial(nn.conv2d, **options), partial(F.conv2d, **options), arrays)


@pytest.mark.parametrize(
    ("images", "filters", "options"),
    [
        ((2, 3, 4, 5), (3, 2, 3, 3), {"stride": 2, "padding": 1, "output_padding": 1}),
        ((2, 4, 3, 4), (4, 3, 2, 3), {"groups": 2, "stride": (3, 1), "dilation": (1, 2)}),
        ((1, 3, 1, 1), (3, 1, 4, 4), {"groups": 3}),
        ((0, 2, 3, 3), (2, 2, 2, 2), {}),
    ],
)
def test_conv_transpose2d(images, filters, options):
    arrays = normal(images, filters, (filters[1] * options.get("groups", 1),))
    check(partial(nn.conv_transpose2d, **options), partial(F.conv_transpose2d, **options), arrays)


def test_half_precision_without_a_bias():
    check(nn.conv2d, F.conv2d, normal((1, 2, 4, 5), (3, 2, 2, 2)), dtype="float16")


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        ((5, 5), {}, r"\[N, C, H, W\], not \[5, 5\]"),
        ((1, 2, 5, 5), {}, "has 2 channels.*takes 3"),
        ((1, 3, 2, 5), {}, r"3x3 is larger than the input of shape \[1, 3, 2, 5\]"),
        ((1, 3, 5, 5), {"stride": 0}, "stride must be at least 1, not 0"),
        ((1, 3, 5, 5), {"padding": (1, 1, 1)}, "padding is one integer or two"),
        ((1, 9, 5, 5), {"groups": 3}, "multiple of groups=3"),
    ],
)
def test_bad_conv2d(images, options, message):
    with pytest.raises(ValueError, match=message):
        nn.conv2d(jt.ones(images), jt.ones((4, 3, 3, 3)), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"output_padding": 1}, "less than the stride"), ({"padding": 2}, "an output of 0x0")],
)
def test_bad_conv_transpose2d(options, message):
    with pytest.raises(ValueError, match=message):
        nn.conv_transpose2d(jt.ones((1, 2, 2, 2)), jt.ones((2, 2, 3, 3)), **options)
