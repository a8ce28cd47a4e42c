"""Convolutions and their gradients on a GPU, which cuDNN computes."""

import functools
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import jtvm as jt
from tests.backends.relay import by_hand
from tests.backends.relay.by_hand import AXES
from tests.cuda.relaying import (
    TOLERANCES,
    assert_close,
    check,
    rounded,
    running,
    with_gradients,
)
from tests.kernels import stored

pytestmark = pytest.mark.usefixtures("on_gpu", "nothing_pending")

ALL_THREE = ["cudnn_conv", "cudnn_conv_backward_w", "cudnn_conv_backward_x"]


def check_layer(shapes, dtype="float32", **arguments):
    ours, theirs = (functools.partial(f, **arguments) for f in (jt.nn.conv2d, F.conv2d))
    return check(ours, theirs, shapes, dtype)


def test_a_convolution_by_hand_logs_one_line():
    x, w = rounded(2, 3, 9, 11), rounded(5, 3, 3, 3)
    with running() as relayed:
        by_hand.conv(stored(x), stored(w), padding=1).sync()
    assert relayed.keys == ["cudnn_conv«T:float32«XFORMAT:abcd«WFORMAT:oihw«YFORMAT:abcd«JIT:1"]


@pytest.mark.parametrize(("stride", "padding", "dilation"), [(1, 0, 1), (2, 1, 1), (1, 2, 2)])
def test_with_both_gradients_it_logs_three_and_equals_the_cpu(stride, padding, dilation):
    conv = functools.partial(by_hand.conv, stride=stride, padding=padding, dilation=dilation)
    arrays = [rounded(2, 3, 8, 10), rounded(5, 3, 3, 3)]
    with jt.flag_scope(use_cuda=0, enable_tuner=0):
        dy = rounded(*conv(*map(stored, arrays)).shape, seed=1)
        on_cpu = [result.numpy() for result in with_gradients(conv, arrays, dy)]
    with running() as relayed:
        results = with_gradients(conv, arrays, dy)
    assert relayed.names == ALL_THREE
    assert all("oihw" in key for key in relayed.keys)
    assert relayed.copies == 0
    for actual, expected in zip(results, on_cpu, strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize(
    ("images", "filters", "arguments"),
    [
        ((2, 4, 9, 11), (6, 4, 3, 2), {"stride": (2, 1), "padding": (1, 0), "dilation": (1, 3)}),
        ((2, 6, 8, 8), (4, 3, 3, 3), {"padding": 1, "groups": 2}),
        ((2, 6, 8, 8), (6, 1, 3, 3), {"padding": 1, "stride": 2, "groups": 6}),
        ((2, 3, 7, 6), (6, 1, 3, 3), {"groups": 3}),
        ((1, 1, 9, 9), (4, 1, 5, 5), {}),
        ((2, 4, 6, 5), (3, 4, 1, 1), {}),
        # No window meets the last row and column, or every other one.
        ((2, 4, 8, 10), (3, 4, 3, 3), {"stride": 2}),
        ((2, 4, 8, 10), (3, 4, 1, 1), {"stride": 2}),
    ],
)
def test_a_layer_needs_no_copy(images, filters, arguments):
    relayed = check_layer([images, filters], **arguments)
    assert [name.partition("_")[0] for name in relayed.names] == ["cudnn"] * 3
    assert relayed.copies == 0
    assert not any(x.has_channels_last for x in relayed.operations)


@pytest.mark.parametrize(
    ("images", "filters", "arguments"),
    [
        ((2, 4, 9, 9), (3, 4, 3, 3), {"stride": 2, "padding": 1, "dilation": 2}),
        ((2, 4, 1, 6), (3, 4, 3, 3), {"padding": 1}),
        ((2, 3, 8, 8), (5, 3, 4, 4), {"stride": 4}),
    ],
    ids=["odd pixels", "taps in the padding", "patches"],
)
def test_windows_that_leave_pixels_or_taps_out(images, filters, arguments):
    assert len(check_layer([images, filters], **arguments).keys) == 3


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_tensor_cores_get_channels_last(dtype):
    relayed = check_layer([(2, 8, 6, 6), (16, 8, 3, 3), (16,)], dtype, stride=2, padding=1)
    assert relayed.names == ALL_THREE
    is_half = dtype in ("float16", "bfloat16")
    assert {(x.dtype, x.has_channels_last) for x in relayed.operations} == {(dtype, is_half)}
    assert relayed.copies == 0


def test_half_floats_by_hand():
    ours, theirs = (functools.partial(f, padding=1) for f in (by_hand.conv, F.conv2d))
    relayed = check(ours, theirs, [(2, 8, 6, 6), (8, 8, 3, 3)], "float16")
    assert relayed.names == ALL_THREE
    assert {x.dtype for x in relayed.operations} == {"float16"}


@pytest.mark.parametrize("wformat", ["oihw", "hwio"])
def test_a_program_in_nhwc_keeps_its_images_where_they_are(wformat):
    def theirs(x, w):
        w = w.permute(*np.argsort(AXES[wformat]))
        return F.conv2d(x.permute(0, 3, 1, 2), w, padding=1).permute(AXES["acdb"])

    ours = functools.partial(by_hand.conv, padding=1, xformat="acdb", wformat=wformat)
    relayed = check(ours, theirs, [(2, 7, 6, 4), [(5, 4, 3, 3)[n] for n in AXES[wformat]]])
    assert relayed.names == ALL_THREE
    assert all(f"XFORMAT:acdb«WFORMAT:{wformat}«YFORMAT:acdb" in key for key in relayed.keys)
    assert all(x.has_channels_last for x in relayed.operations)


@pytest.mark.parametrize("groups", [1, 2])
def test_a_transposed_convolution(groups):
    arguments = {"stride": 2, "padding": 1, "output_padding": 1, "groups": groups}
    functions = (
        functools.partial(f, **arguments) for f in (jt.nn.conv_transpose2d, F.conv_transpose2d)
    )
    relayed = check(*functions, [(2, 4, 5, 4), (4, 3, 3, 3)])
    assert (relayed.names, relayed.copies) == (ALL_THREE, 0)


def any_conv(x, w, stride, before, after):
    """Of as many sides as `x` has."""
    sides = range(x.ndim - 2)
    places = [(x.shape[2 + n] + before + after - w.shape[2 + n]) // stride + 1 for n in sides]
    terms, channel = [x.shape[0], w.shape[0], *places, *w.shape[1:]], x.ndim
    pixel = [f"i{2 + n}*{stride}+i{channel + 1 + n}-{before}" for n in sides]
    patches = x.reindex(terms, ["i0", f"i{channel}", *pixel])
    product = patches * w.broadcast(terms, [0, *(2 + n for n in sides)])
    return product.sum(list(range(channel, len(terms))))


@pytest.mark.parametrize(
    ("images", "filters", "stride", "before", "after"),
    [
        ((2, 3, 20), (4, 3, 5), 2, 2, 2),
        ((2, 3, 20), (4, 3, 3), 1, 2, 0),
        ((2, 2, 300), (3, 2, 128), 1, 64, 64),
        ((2, 3, 5, 6, 7), (4, 3, 3, 2, 3), 1, 1, 1),
        ((2, 3, 6, 4, 8), (4, 3, 3, 3, 3), 2, 1, 1),
    ],
    ids=["line", "causal", "long filter", "volume", "strided volume"],
)
def test_one_and_three_dimensions(images, filters, stride, before, after):
    def theirs(x, w):
        padded = F.pad(x, (before, after) * (x.ndim - 2))
        return (F.conv1d if x.ndim == 3 else F.conv3d)(padded, w, stride=stride)

    ours = functools.partial(any_conv, stride=stride, before=before, after=after)
    relayed = check(ours, theirs, [images, filters])
    assert [re.sub("3d", "", name) for name in relayed.names] == ALL_THREE
    assert all(("conv3d" in name) == (len(images) == 5) for name in relayed.names)
    assert relayed.copies == 0


def test_a_slice_that_is_not_aligned_is_copied():
    def second(conv):
        return lambda x, w: conv(x[1:], w)

    relayed = check(second(jt.nn.conv2d), second(F.conv2d), [(3, 3, 5, 5), (4, 3, 3, 3)])
    assert (relayed.names, relayed.copies) == (ALL_THREE, 2)


def test_a_sum_of_half_floats_that_is_wanted_in_float32_is_not_rounded():
    x, w = (rounded(*shape, dtype="float16") * 300 for shape in [(2, 8, 5, 5), (8, 8, 3, 3)])
    y = jt.nn.conv2d(stored(x).float32(), stored(w).float32())
    assert_close(y, F.conv2d(*(torch.tensor(a.astype("float64")) for a in (x, w))).numpy())
