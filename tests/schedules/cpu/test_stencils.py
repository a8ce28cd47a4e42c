"""Cost volumes and wide filters, whose totals stay in registers, against PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import jtvm as jt
from tests.kernels import run, stored, whole_numbers
from tests.schedules.cpu.test_windows import check, check_depthwise


def volume(a, b):
    n, c, h, w = a.shape
    shape = [n, 9, 9, h, w, c]
    nearby = b.reindex(shape, ["i0", "i5", "i3 + i1 - 4", "i4 + i2 - 4"])
    return (a.reindex(shape, ["i0", "i5", "i3", "i4"]) * nearby).sum(5).reshape(n, 81, h, w)


def volume_in_torch(a, b):
    windows = functional.unfold(b, 9, padding=4).reshape(*a.shape[:2], 81, *a.shape[2:])
    return (a[:, :, None] * windows).sum(1)


@pytest.mark.parametrize(
    "options",
    [{}, {"lanes": 16, "tile": 5, "tile_axis": 2}],
)
def test_a_cost_volume_and_its_gradients(options):
    a, b = (whole_numbers(2, 12, 10, 21, seed=seed) for seed in (0, 1))
    activity = check(volume, volume_in_torch, a, b, channels_last=False, **options)
    assert activity.templates.count("stencil") == 3


def test_channels_last_features_are_summed_in_the_lanes():
    a, b = (whole_numbers(2, 5, 6, 19, seed=seed) for seed in (0, 1))
    y = jt.nn.relu(volume(*(stored(x).permute(0, 3, 1, 2) for x in (a, b))))
    assert "stencil" in run(y).templates
    expected = volume_in_torch(*(torch.tensor(x).permute(0, 3, 1, 2) for x in (a, b))).relu()
    np.testing.assert_array_equal(y.numpy(), expected)


def test_a_filter_with_too_many_taps_to_unroll():
    assert "stencil" in check_depthwise((2, 3, 12, 19), (9, 9), 1, 4, channels_last=False).templates


def test_sizes_may_be_symbolic():
    with jt.flag_scope(symbolic_shapes=1):
        for width in (17, 20, 23, 26, 29):
            a, b = (whole_numbers(2, 4, 3, width, seed=seed) for seed in (0, 1))
            y = volume(stored(a), stored(b))
            activity = run(y)
            np.testing.assert_array_equal(y.numpy(), volume_in_torch(*map(torch.tensor, (a, b))))
    assert "stencil" in activity.templates
    assert not activity.new_kernels
