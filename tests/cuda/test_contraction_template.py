import functools
import re

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import nn
from jtvm.ir.dtypes import NUMPY
from tests.cuda import templates
from tests.cuda.templates import small_numbers
from tests.kernels import stored

pytestmark = pytest.mark.usefixtures("on_gpu")
computed = functools.partial(templates.computed, "cuda_contraction", enable_tuner=0)


def tiles(*sizes):
    knobs = ("block_rows", "block_columns", "thread_rows", "thread_columns", "block_depth", "parts")
    return dict(zip(knobs, sizes, strict=True))


def factors(left, right, dtype="float32", most=4):
    return small_numbers(left, dtype, 1, most), small_numbers(right, dtype, 2, most)


@pytest.mark.parametrize(
    ("sizes", "knobs"),
    [
        ((131, 37, 133), tiles(128, 128, 8, 8, 8, 1)),
        ((132, 44, 136), tiles(128, 128, 8, 8, 8, 2)),
        ((70, 101, 38), tiles(256, 8, 1, 1, 32, 3)),
        ((9, 50, 300), tiles(8, 256, 8, 2, 4, 1)),
        ((33, 4, 21), tiles(16, 32, 2, 8, 16, 1024)),
    ],
    ids=str,
)
def test_tiles_that_do_not_divide_the_matrices(sizes, knobs):
    a, b = factors(sizes[:2], sizes[1:])
    bias = small_numbers(sizes[2])

    def layer():
        total = stored(a) @ stored(b) + stored(bias)
        return total.maximum(0), total > 3

    result, is_large, _ = computed(layer, knobs)
    np.testing.assert_array_equal(result, np.maximum(a @ b + bias, 0))
    np.testing.assert_array_equal(is_large, a @ b + bias > 3)


@pytest.mark.parametrize(
    ("spelling", "dtype"),
    [
        ("bkm,bkn->bmn", "float64"),
        ("bmk,bnk->bmn", "int32"),
        ("mbk,kn->nbm", "int64"),
        ("kmb,nkb->bmn", "uint32"),
    ],
)
def test_factors_in_any_order(spelling, dtype):
    sizes = {"b": 3, "m": 20, "k": 28, "n": 44}
    shapes = ([sizes[x] for x in letters] for letters in spelling[:-5].split(","))
    a, b = factors(*shapes, dtype, most=100)
    left, right, order = re.split(",|->", spelling)

    def over_all_loops(array, letters):
        loops = order + "k"
        indices = [f"i{loops.index(x)}" for x in letters]
        return stored(array).reindex([sizes[x] for x in loops], indices)

    result, _ = computed(lambda: (over_all_loops(a, left) * over_all_loops(b, right)).sum(3))
    np.testing.assert_array_equal(result, np.einsum(spelling, a, b))


@pytest.mark.parametrize(("dtype", "most"), [("int8", 100), ("int32", 2**30)])
def test_integers_are_generated_and_wrap(dtype, most):
    a, b = factors((19, 70), (70, 24), dtype, most)
    result, _ = computed(lambda: stored(a) @ stored(b), {"parts": 2}, enable_tuner=1)
    np.testing.assert_array_equal(result.astype(dtype), a @ b)


@pytest.mark.parametrize(("dtype", "parts"), [("float16", 1), ("bfloat16", 3)])
def test_halves_are_summed_in_float32(dtype, parts):
    a, b = (abs(x) for x in factors((12, 1000), (1000, 16), dtype))
    result, _ = computed(lambda: stored(a) @ stored(b), {"parts": parts})
    expected = a.astype("float32") @ b.astype("float32")
    np.testing.assert_array_equal(result, expected.astype(NUMPY[dtype]))


@pytest.mark.parametrize("knobs", [{}, {"parts": 1}], ids=str)
def test_a_deep_sum_does_not_drift(knobs):
    a, b = np.full((3, 40_000), 0.1, "float32"), np.ones((40_000, 5), "float32")
    result, config = computed(lambda: stored(a) @ stored(b), knobs)
    assert knobs or config["parts"] > 1
    np.testing.assert_allclose(result, 4000, rtol=5e-6)


def test_terms_past_the_end_add_nothing_to_an_infinity():
    a, b = np.ones((9, 13), "float32"), np.ones((13, 10), "float32")
    a[2, -1] = b[-1, 3] = np.inf
    result, _ = computed(lambda: stored(a) @ stored(b))
    np.testing.assert_array_equal(result, (a[:, :, None] * b).sum(1))


def test_factors_that_are_gathered_and_computed():
    table, b = factors((11, 36), (36, 20))
    rows = np.arange(27, dtype="int32") * 5 % 11

    def product():
        left = stored(table).reindex([27, 36], ["@e0(i0)", "i1"], extras=[stored(rows)])
        right = stored(b).abs() + jt.index((36, 20), 1).float32()
        return (left.unsqueeze(2) * right).sum(1)

    result, _ = computed(product)
    np.testing.assert_array_equal(result, table[rows] @ (abs(b) + np.arange(20)))


@pytest.mark.parametrize("excluded", ["", "products"])
def test_a_convolution_and_its_gradients(excluded):
    x, w = factors((2, 8, 9, 7), (12, 4, 3, 2))
    settings = {"stride": (2, 1), "padding": 1, "groups": 2}
    inputs = [torch.tensor(array, requires_grad=True) for array in (x, w)]
    expected = torch.nn.functional.conv2d(*inputs, **settings)
    weights = small_numbers(expected.shape)
    expected.backward(torch.tensor(weights))

    def convolution():
        inputs = [stored(x), stored(w)]
        y = nn.conv2d(*inputs, **settings)
        return y, *jt.grad((y * stored(weights)).sum(), inputs)

    *results, _ = computed(convolution, exclude_pass=excluded)
    for result, tensor in zip(results, [expected, *(x.grad for x in inputs)], strict=True):
        np.testing.assert_array_equal(result, tensor.detach().numpy())


@pytest.mark.parametrize("parts", [1, 2])
def test_a_weight_is_updated_on_top_of_itself(parts):
    x, w = factors((40, 21), (21, 35))
    weight = stored(w)
    optimizer = jt.optim.SGD([weight], lr=0.5)

    def step():
        optimizer.step((stored(x) @ weight).sqr().sum())
        return weight

    result, _ = computed(step, {"parts": parts})
    np.testing.assert_array_equal(result, w - x.T @ (x @ w))
