"""Contractions and scatters in the spellings, and with the values, that are easy to get wrong."""

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import nn

N = 48


def product_of(a, b):
    return jt.array(a).broadcast([N, N, N], [2]) * jt.array(b).broadcast([N, N, N], [0])


def allocated_by(run):
    with jt.flag_scope(use_stat_allocator=2):
        result = run()
        return result, jt.flags.stat_allocator_total_alloc_byte


@pytest.fixture
def matrices():
    return np.random.default_rng(0).normal(size=(2, N, N)).astype("float32")


@pytest.mark.parametrize(
    ("spelling", "factor"),
    [
        (lambda p: (p * 0.25).sum(1), 0.25),
        (lambda p: (-p / 3).sum(1), -1 / 3),
        (lambda p: p.reshape(N, N // 2, 2, N).sum([1, 2]), 1),
        (lambda p: p.reshape(N, 6, 8, N).sum(2).sum(1), 1),
    ],
)
def test_operators_between_product_and_sum_keep_the_contraction(matrices, spelling, factor):
    a, b = matrices
    with jt.log_capture_scope(log_v=10, log_silent=1, compile_options={"tile_rows": 3}) as logs:
        result, nbytes = allocated_by(lambda: spelling(product_of(a, b)).numpy())
    np.testing.assert_allclose(result, a @ b * factor, atol=1e-4)
    assert nbytes <= 3 * a.nbytes
    assert all("kernel contraction" in log["msg"] for log in logs if " kernel " in log["msg"])


def test_no_sync_stores_a_held_product(matrices):
    a, b = matrices

    def run():
        product = product_of(a, b) * 2
        (jt.ones(3) + 1).sync()
        result = product.sum(1).numpy()
        jt.sync_all()
        return result

    result, nbytes = allocated_by(run)
    np.testing.assert_allclose(result, 2 * a @ b, atol=1e-4)
    assert nbytes < 5 * a.nbytes


def test_an_infinite_gradient_spreads_only_over_its_window():
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, 16, 9, 9)), rng.normal(size=(16, 16, 3, 3))
    dy = np.ones((2, 16, 4, 4))
    dy[0, 0, 1, 1] = np.inf
    expected = torch.nn.grad.conv2d_input(x.shape, torch.tensor(w), torch.tensor(dy), stride=2)
    data = jt.array(x)
    gradient = jt.grad(nn.conv2d(data, jt.array(w), stride=2) * jt.array(dy), data)
    np.testing.assert_allclose(gradient.numpy(), expected.numpy(), atol=1e-4)


def test_a_scattered_product_makes_no_nan_of_an_infinity():
    a, b = np.float32([1, np.inf, 2]), np.float32([1, 2, 3, 4, 5])
    terms = jt.array(a).broadcast([3, 5], [1]) * jt.array(b).broadcast([3, 5], [0])
    result = terms.reindex_reduce("add", [7], ["i0+i1"])
    np.testing.assert_array_equal(result.numpy(), np.convolve(a, b))


def test_a_scatter_of_many_terms_does_not_stall():
    counts = jt.ones([40_000_000]).reindex_reduce("add", [2], ["i0%2"])
    assert counts.numpy().tolist() == [20_000_000, 20_000_000]


@pytest.mark.parametrize("index", ["@e0(i0)*@e0(i0)", "std::max(@e0(i0),0)*2147483650"])
def test_an_index_that_overflows_reads_the_fill_value(index):
    extra = jt.array([2**32 - 1] * 40, dtype="int64")
    result = jt.arange(10).reindex([40], [index], -1, extras=[extra])
    assert result.numpy().tolist() == [-1] * 40


def test_a_long_chain_of_shuffles():
    positions = np.arange(1022)
    expected, x = positions, jt.array(positions)
    for _ in range(18):
        x = x.reindex([1022], ["i0/2+(i0%2)*511"])
        expected = expected[positions // 2 + positions % 2 * 511]
    np.testing.assert_array_equal(x.numpy(), expected)


def test_the_pieces_of_a_concat_share_a_kernel():
    pieces = np.random.default_rng(0).normal(size=(30, 3, 11)).astype("float32")
    with jt.log_capture_scope(log_v=10, log_silent=1) as logs:
        joined = jt.concat([jt.array(piece) for piece in pieces], 1).numpy()
    np.testing.assert_array_equal(joined, np.concatenate(pieces, 1))
    assert sum(" kernel " in log["msg"] for log in logs) == 1


def test_float64_rounds_once_on_its_way_to_float16():
    ties = 1 + 2.0**-11 * np.arange(1, 40, 2)
    data = np.concatenate([ties + 2.0**-30, ties, -ties + 2.0**-30, [1e300, 1e-300, np.nan]])
    with np.errstate(over="ignore"):
        expected = data.astype("float16")
    np.testing.assert_array_equal(jt.array64(data).float16().numpy(), expected)
