"""Winograd's convolutions against PyTorch's in float64."""

import random

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import nn
from jtvm.schedules.cpu.winograd import matrices
from tests.kernels import run

pytestmark = pytest.mark.usefixtures("nothing_pending")

# Of the largest result. docs/performance.md states it.
ERROR = 1e-5


@pytest.mark.parametrize(("points", "taps"), [(4, 3), (4, 2), (6, 3), (6, 4)])
def test_the_matrices_correlate(points, taps):
    rng = np.random.default_rng(0)
    window, weights = rng.normal(size=points), rng.normal(size=taps)
    products = np.dot(matrices.windows(points), window)
    products *= np.dot(matrices.filters(points, taps), weights)
    found = np.dot(matrices.results(points, points - taps + 1), products)
    np.testing.assert_allclose(found, np.correlate(window, weights), atol=1e-12)


def convolve(shape, features, transposed=False, **flags):
    """The templates of a convolution and its gradients, which must be right."""
    rng = np.random.default_rng(shape)
    channels = (shape[1], features) if transposed else (features, shape[1])
    sizes = shape, (*channels, 3, 3), (features,), (shape[0], features, *shape[2:])
    arrays = [rng.normal(size=size).astype("float32") for size in sizes]

    x, w, b, dy = (torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in arrays)
    y = (torch.conv_transpose2d if transposed else torch.conv2d)(x, w, b, padding=1)
    expected = [y, *torch.autograd.grad(y, [x, w], dy)]

    x, w, b, dy = map(jt.array, arrays)
    with jt.flag_scope(**flags):
        y = (nn.conv_transpose2d if transposed else nn.conv2d)(x, w, b, padding=1)
        found = [y, *jt.grad((y * dy).sum(), [x, w])]
        templates = run(*found).templates
    for value, wanted in zip(found, expected, strict=True):
        wanted = wanted.detach().numpy()
        np.testing.assert_allclose(value.numpy(), wanted, rtol=0, atol=ERROR * abs(wanted).max())
    return templates


def test_it_is_the_default_where_it_wins_and_a_flag_turns_it_off():
    assert convolve((4, 64, 16, 16), 64).count("winograd") == 3
    assert "winograd" not in convolve((4, 64, 16, 16), 64, use_winograd=0)
    assert "winograd" not in convolve((4, 64, 16, 16), 64, compile_options={"winograd": 0})
    assert "winograd" not in convolve((4, 3, 16, 16), 8)


def test_a_transposed_convolution_takes_it_too():
    templates = convolve((2, 32, 9, 10), 48, transposed=True, compile_options={"winograd": 4})
    assert templates.count("winograd") == 3


@pytest.mark.parametrize("seed", range(8))
def test_any_config_on_odd_sizes_gives_the_convolution(seed):
    rng = random.Random(seed)
    shape = rng.randint(1, 3), rng.randint(16, 70), rng.randint(4, 13), rng.randint(4, 13)
    options = {
        "winograd": rng.choice((2, 4)),
        "tile_rows": rng.randint(1, 7),
        "tile_vectors": rng.randint(1, 3),
        "parts": rng.randint(1, 3),
        "shared_rows": seed % 2,
        "shared_columns": seed // 2 % 2,
        **{f"block_{name}": rng.randint(1, 40) for name in ("rows", "columns", "depth")},
    }
    assert convolve(shape, rng.randint(16, 70), compile_options=options).count("winograd") == 3


def test_an_impossible_tile_is_an_error():
    with pytest.raises(ValueError, match="winograd=3 is impossible"):
        convolve((1, 16, 4, 4), 16, compile_options={"winograd": 3})
