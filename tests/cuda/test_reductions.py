"""Row, column and full reductions on a GPU, and those of several passes, under any geometry."""

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import nn
from jtvm.ir.dtypes import NUMPY
from tests.kernels import run, stored, whole_numbers

pytestmark = pytest.mark.usefixtures("on_gpu")

KNOBS = ("columns", "threads", "row_threads", "lanes", "parts")
# Alone; within a warp; a whole warp; several warps; and each of those in parts.
GEOMETRIES = [
    (0, 64, 1, 1, 1),
    (0, 64, 4, 4, 1),
    (0, 128, 32, 2, 3),
    (0, 256, 128, 1, 1),
    (1, 64, 1, 4, 2),
    (1, 64, 16, 2, 1),
    (1, 128, 4, 8, 1),
    (1, 256, 64, 1, 5),
]
every_geometry = pytest.mark.parametrize("knobs", GEOMETRIES, ids=str)


def under(knobs):
    return jt.flag_scope(compile_options=dict(zip(KNOBS, knobs, strict=True)))


@every_geometry
def test_sums_over_any_axes(knobs):
    data = whole_numbers(6, 37, 40)
    x = jt.array(data)
    for axes in [(2,), (0, 1), (0, 2), (0, 1, 2)]:
        with under(knobs):
            total = x.sum(axes) * 2
        assert run(total).templates == ["cuda_reduction"]
        np.testing.assert_array_equal(total.numpy(), np.atleast_1d(data.sum(axes) * 2))


@every_geometry
@pytest.mark.parametrize("shape", [(24, 200), (5, 1203)], ids=str)
def test_passes_that_read_earlier_ones(knobs, shape):
    data = np.random.default_rng(0).normal(size=shape).astype("float32")
    x = jt.array(data)
    with under(knobs):
        top = x.max(1, keepdims=True)
        weights = (x - top).exp()
        total = weights.sum(1, keepdims=True)
        results = [weights, weights / total, total.log() + top]
    assert run(*results).templates == ["cuda_reduction"]
    shifted = np.exp(data - data.max(1, keepdims=True))
    sums = shifted.sum(1, keepdims=True)
    expected = [shifted, shifted / sums, np.log(np.exp(data).sum(1, keepdims=True))]
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_allclose(got.numpy(), want, rtol=1e-5)


@every_geometry
def test_a_rows_state_is_overwritten_only_once_all_have_read_it(knobs):
    data, old = whole_numbers(16, 600), whole_numbers(16, 1)
    x, state = jt.array(data), jt.array(old)
    with under(knobs), jt.step_scope():
        total = x.sum(1, keepdims=True)
        shifted = x - total + state
        new = state + total
    del total
    jt.sync_step([(state, new)], [shifted])
    np.testing.assert_array_equal(shifted.numpy(), data - data.sum(1, keepdims=True) + old)
    np.testing.assert_array_equal(state.numpy(), old + data.sum(1, keepdims=True))


@pytest.mark.parametrize("knobs", [GEOMETRIES[3], GEOMETRIES[-1]], ids=str)
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "bool", "bfloat16", "float64"])
def test_other_dtypes_and_combiners(knobs, dtype):
    data = whole_numbers(12, 330).astype(NUMPY[dtype])
    data[3], data[4] = 1, 0
    x = stored(data)
    with under(knobs):
        results = [x.max(1), x.min(1), (x != 0).all(1), (x != 0).any(1), x.argmax(1)[0]]
    plain = data.astype("float32") if dtype == "bfloat16" else data
    expected = [plain.max(1), plain.min(1), plain.all(1), plain.any(1), plain.argmax(1)]
    for got, want in zip(jt.fetch_sync(results), expected, strict=True):
        np.testing.assert_array_equal(got.astype(want.dtype), want)


def test_a_product_and_nan():
    data = np.ones((3, 500), "float32")
    data[0, ::50], data[1, 317] = 2, np.nan
    x = jt.array(data)
    np.testing.assert_array_equal(x.prod(1).numpy(), [1024, np.nan, 1])
    np.testing.assert_array_equal(x.max(1).numpy(), [2, np.nan, 1])
    assert x.argmax(1)[0].tolist() == [0, 317, 0]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_floats_are_summed_in_float32(dtype):
    ones = stored(np.ones((4, 8192), NUMPY[dtype]))
    assert ones.sum(1).float32().tolist() == [8192] * 4
    assert ones.reshape(8192, 4).sum(0).float32().tolist() == [8192] * 4


@pytest.mark.parametrize("options", [{}, {"row_threads": 1, "parts": 1}], ids=str)
def test_a_long_float32_sum_does_not_drift(options):
    x = jt.array(np.full((700, 900), 0.1, "float32"))
    with jt.flag_scope(compile_options=options):
        assert x.sum().item() == pytest.approx(63_000, rel=1e-6)


# Each makes the layer from jtvm's `nn` or from PyTorch's.
LAYERS = {
    "softmax": lambda layers: layers.Softmax(1),
    "layer norm": lambda layers: layers.LayerNorm(20),
    "batch norm": lambda layers: layers.BatchNorm2d(8),
    "group norm": lambda layers: layers.GroupNorm(2, 8),
    "max pool": lambda layers: layers.MaxPool2d(3, 2, 1),
}


@pytest.mark.parametrize("options", [{}, {"parts": 3}], ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_layers_and_their_gradients(name, options):
    ours, theirs = LAYERS[name](nn), LAYERS[name](torch.nn).double()
    data, weights = np.random.default_rng(1).normal(size=(2, 3, 8, 9, 20)).astype("float32")
    x, tensor = (
        jt.array(data + 50),
        torch.tensor(data + 50, dtype=torch.float64, requires_grad=True),
    )
    with jt.flag_scope(compile_options=options):
        y = ours(x)
        gradient = jt.grad((y * weights[tuple(map(slice, y.shape))]).sum(), x)
    expected = theirs(tensor)
    (expected * torch.tensor(weights[tuple(map(slice, y.shape))])).sum().backward()
    np.testing.assert_allclose(gradient.numpy(), tensor.grad, atol=1e-4)
    np.testing.assert_allclose(y.numpy(), expected.detach(), atol=1e-4)


def test_softmax_is_one_launch(stand_in):
    x = jt.array(whole_numbers(300, 128))
    stand_in.forget()
    nn.softmax(x, 1).sync()
    assert len(stand_in.launches) == 1
