"""Depthwise convolutions and pooling with unrolled taps, against PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import jtvm as jt
from jtvm import nn
from jtvm.schedules.cpu.target import CpuTarget
from tests.kernels import compiling_for, run, stored, watch, whole_numbers


def images_of(data, channels_last):
    """The Var that holds the data, and its view as `[N, C, H, W]`."""
    leaf = stored(data.transpose(0, 2, 3, 1).copy() if channels_last else data)
    return leaf, leaf.permute(0, 3, 1, 2) if channels_last else leaf


def check(ours, theirs, data, *weights, channels_last=True, **options):
    """The result and all gradients, which are exact for whole numbers. Returns their activity."""
    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (data, *weights)]
    expected = theirs(*tensors)
    dy = whole_numbers(*expected.shape, dtype=data.dtype)
    wanted = [expected, *torch.autograd.grad(expected, tensors, torch.tensor(dy).double())]
    with jt.flag_scope(compile_options=options):
        inputs = [images_of(data, channels_last)[1], *map(stored, weights)]
        y = ours(*inputs)
        results = [y, *jt.grad((y * images_of(dy, channels_last)[1]).sum(), inputs)]
    activity = run(*results)
    for result, want in zip(results, wanted, strict=True):
        np.testing.assert_array_equal(result.numpy(), want.detach().numpy())
    return activity


def check_depthwise(shape, size, *settings, dtype="float32", **options):
    channels = shape[1]
    return check(
        lambda x, w: nn.conv2d(x, w, None, *settings, groups=channels),
        lambda x, w: functional.conv2d(x, w, None, *settings, groups=channels),
        whole_numbers(*shape, dtype=dtype),
        whole_numbers(channels, 1, *size, dtype=dtype),
        **options,
    )


@pytest.mark.parametrize(
    ("shape", "size", "stride", "padding", "dilation", "channels_last"),
    [
        ((2, 19, 9, 11), (3, 3), 1, 1, 1, True),
        ((3, 17, 13, 14), (3, 3), 2, 1, 1, False),
        ((2, 16, 11, 13), (2, 5), (1, 3), (0, 2), (2, 1), True),
        ((1, 531, 9, 9), (1, 2), 1, (0, 1), 1, True),
        ((1, 17, 1, 301), (1, 3), 1, (0, 1), 1, False),
    ],
)
def test_depthwise_convolution(shape, size, stride, padding, dilation, channels_last):
    activity = check_depthwise(shape, size, stride, padding, dilation, channels_last=channels_last)
    assert activity.templates.count("windows") == 3


@pytest.mark.parametrize(
    "options", [{"lanes": 1, "tile": 1, "parts": 50}, {"lanes": 64, "tile": 8, "parts": 3}], ids=str
)
def test_the_ends_of_the_space(options):
    activity = check_depthwise((2, 21, 7, 6), (2, 2), 1, 1, dtype="float64", **options)
    assert activity.templates.count("windows") == 3


def test_wide_vectors_on_few_channels():
    with compiling_for(CpuTarget("AVX-512", 64, 32, 2 << 20, 64)):
        assert "windows" in check_depthwise((2, 11, 7, 9), (2, 2), 1, 1).templates


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_nan_or_the_first_of_equal_maxima_gets_the_gradient(channels_last):
    data = whole_numbers(2, 13, 11, 12)
    data[0, 12, 3, 5] = data[1, 2, 0, 11] = np.nan
    activity = check(
        lambda x: nn.max_pool2d(x, 3, 2, 1),
        lambda x: functional.max_pool2d(x, 3, 2, 1),
        data,
        channels_last=channels_last,
    )
    assert activity.templates.count("windows") == 2


@pytest.mark.parametrize("dtype", ["float16", "int32"])
def test_one_vector_at_an_odd_address(dtype):
    data = whole_numbers(2, 6, 7, 11, dtype=dtype)
    y = nn.max_pool2d(stored(data)[..., 1:9].permute(0, 3, 1, 2), 3, 1, 1)
    assert run(y).templates == ["windows"]
    images = torch.tensor(data[..., 1:9]).permute(0, 3, 1, 2).double()
    np.testing.assert_array_equal(y.numpy(), functional.max_pool2d(images, 3, 1, 1).numpy())


def test_an_image_that_is_updated_in_place_is_updated_once():
    data, filters = whole_numbers(1, 5, 6, 11), whole_numbers(11, 1, 3, 3)
    dy = whole_numbers(1, 11, 5, 6)
    image, weight, target = stored(data), stored(filters).stop_grad(), stored(dy).stop_grad()
    optimizer = jt.optim.SGD([image], lr=1.0)
    with watch() as activity:
        for _ in range(2):
            y = nn.conv2d(image.permute(0, 3, 1, 2), weight, padding=1, groups=11)
            optimizer.step((y * target).sum())
    assert "windows" in activity.templates
    step = functional.conv_transpose2d(torch.tensor(dy), torch.tensor(filters), None, 1, 1, 0, 11)
    np.testing.assert_array_equal(image.numpy(), data - 2 * step.permute(0, 2, 3, 1).numpy())


def test_sizes_that_change():
    with jt.flag_scope(symbolic_shapes=1):
        for width in (21, 22, 23, 25):
            check_depthwise((2, 9, 5, width), (1, 2), 1, (0, 1))
        for width in (3, 12, 26, 67):
            activity = check_depthwise((2, 9, 5, width), (1, 2), 1, (0, 1))
            assert activity.templates.count("windows") == 3
            assert not activity.new_kernels
