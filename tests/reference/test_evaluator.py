"""The compiler's oracle, held against answers that share no code with it."""

import tracemalloc

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import nn, reference
from jtvm.ir.dtypes import DTYPES
from jtvm.reference.functions import elementwise
from jtvm.var import node_of
from tests.kernels import address_of, stored, watch, whole_numbers
from tests.schedules.operators import PHILOX_VECTORS, all_pairs, assert_all_right, every_operator


def evaluated(*variables):
    return reference.evaluate([node_of(var) for var in variables])


@pytest.mark.parametrize("dtype", sorted(DTYPES))
def test_every_operator_on_special_values(dtype):
    a, b = all_pairs(dtype)
    results = every_operator(stored(a), stored(b))
    assert_all_right(dict(zip(results, evaluated(*results.values()), strict=True)), a, b)


def test_philox_gives_the_published_answers():
    counter, key, expected = PHILOX_VECTORS.T
    np.testing.assert_array_equal(elementwise("philox", [counter, key], "uint64"), expected)


def test_a_network_and_its_gradients_match_torch():
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape) for shape in [(2, 4, 9, 8), (6, 2, 3, 3), (36, 5)]]

    def network(library, x, w, v):
        y = library.max_pool2d(library.conv2d(x, w, None, 2, 1, 1, 2).tanh(), 2, 2, 1)
        return library.softmax(y[:, :, :, 1:].reshape(2, 36) @ v, 1)[[1, 0, 1], [4, 2, 4]]

    theirs = [torch.tensor(data, requires_grad=True) for data in arrays]
    picked = network(torch.nn.functional, *theirs)
    expected = [picked.detach(), *torch.autograd.grad(picked.sum(), theirs)]
    ours = [stored(data) for data in arrays]
    y = network(nn, *ours)
    for got, want in zip(evaluated(y, *jt.grad(y.sum(), ours)), expected, strict=True):
        np.testing.assert_allclose(got, want.numpy(), rtol=1e-9, atol=1e-12)


def test_gathers_and_scatters_match_plain_loops():
    data = whole_numbers(4, 5)
    gathered, scattered = np.full((4, 5), 9.0), np.full(3, -np.inf)
    for i, j in np.ndindex(4, 5):
        if 0 <= i - j < 4 and j != 1:
            gathered[i, j] = data[i - j, j]
        if i * j < 3:
            scattered[i * j] = max(scattered[i * j], data[i, j])
    x = stored(data)
    results = evaluated(
        x.reindex([4, 5], ["i0-i1", "i1"], 9, ["i1==1"]), x.reindex_reduce("max", [3], ["i0*i1"])
    )
    np.testing.assert_array_equal(results[0], gathered)
    np.testing.assert_array_equal(results[1], scattered)


def test_it_runs_no_kernel_and_stores_nothing():
    x = y = stored(np.zeros(3, "float32"))
    for _ in range(3000):
        y = y + 1
    with watch() as activity:
        first, second = evaluated(x, y)
    first += 5
    assert (second.tolist(), x.tolist()) == ([3000] * 3, [0] * 3)
    assert (activity.runs, address_of(y)) == (0, 0)


def test_a_contraction_is_kept_whole():
    data = whole_numbers(200, 200)
    product = stored(data) @ stored(data)
    tracemalloc.start()
    (result,) = evaluated(product)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_array_equal(result, data @ data)
    assert peak < 20 * data.nbytes


def test_an_index_out_of_range_is_an_error():
    picked = stored(whole_numbers(4))[jt.array([1, 3]) + 1]
    with pytest.raises(IndexError, match="4"):
        evaluated(picked)
