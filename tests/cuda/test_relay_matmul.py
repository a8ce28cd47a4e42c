"""Products of matrices on a GPU, which cuBLAS computes."""

import numpy as np
import pytest
import torch

import jtvm as jt
from tests.cuda.relaying import TOLERANCES, assert_close, check, rounded, running
from tests.kernels import stored, whole_numbers

pytestmark = pytest.mark.usefixtures("on_gpu", "nothing_pending")


def by_hand(a, b):
    terms = [a.shape[0], a.shape[1], b.shape[1]]
    return (a.broadcast(terms, [2]) * b.broadcast(terms, [0])).sum(1)


def matmul(a, b):
    return a @ b


@pytest.mark.parametrize(
    ("make", "total"),
    [
        (jt.random, jt.sum),
        (lambda shape: jt.random(shape, "float16"), jt.sum),
        (lambda shape: jt.arange(np.prod(shape)).reshape(shape).float32(), jt.mean),
        (jt.ones, jt.sum),
    ],
    ids=["random", "half", "range", "ones"],
)
def test_factors_that_are_only_formulas_are_relayed_too(make, total):
    with running() as relayed:
        a, b = make((2, 5)), make((5, 3))
        results = [a @ b, *jt.grad(total(a @ b), [a, b])]
        jt.sync(results)
    assert relayed.names == ["cublas_matmul"] * 3
    x, y = a.numpy().astype("float64"), b.numpy().astype("float64")
    weights = np.full((2, 3), 1 / 6 if total is jt.mean else 1)
    for actual, expected in zip(results, [x @ y, weights @ y.T, x.T @ weights], strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("function", [matmul, by_hand])
def test_a_matmul_is_one_call_and_its_gradients_are_two_more(function, dtype):
    relayed = check(function, matmul, [(13, 37), (37, 21)], dtype)
    assert relayed.names == ["cublas_matmul"] * 3
    assert len(relayed.schedules) == 3
    assert relayed.copies == 0
    assert {(x.dtype, x.result_dtype) for x in relayed.operations} == {(dtype, dtype)}


def test_the_smallest_matmul_is_relayed_too():
    assert check(by_hand, matmul, [(2, 5), (5, 2)]).names == ["cublas_matmul"] * 3


@pytest.mark.parametrize("of_a", "NT")
@pytest.mark.parametrize("of_b", "NT")
def test_a_transposed_operand_is_read_where_it_lies_and_named_in_the_key(of_a, of_b):
    a, b = whole_numbers(6, 9), whole_numbers(9, 4)
    with running() as relayed:
        left = stored(a) if of_a == "N" else stored(a.T.copy()).t()
        right = stored(b) if of_b == "N" else stored(b.T.copy()).t()
        np.testing.assert_array_equal((left @ right).numpy(), a @ b)
    assert relayed.keys == [f"cublas_matmul«T:float32«Trans_a:{of_a}«Trans_b:{of_b}«JIT:1"]
    assert relayed.copies == 0


@pytest.mark.parametrize(
    ("shapes", "name"),
    [
        ([(3, 5, 7), (3, 7, 4)], "cublas_batched_matmul"),
        ([(2, 3, 5, 7), (2, 3, 7, 4)], "cublas_batched_matmul"),
        ([(2, 3, 5, 7), (7, 4)], "cublas_matmul"),
        ([(2, 3, 2, 5, 7), (7, 4)], "cublas_matmul"),
        ([(5, 7), (3, 7, 4)], "cublas_matmul"),
        ([(2, 1, 5, 7), (2, 3, 7, 4)], "cublas_batched_matmul"),
    ],
)
def test_batches_and_broadcasts(shapes, name):
    relayed = check(matmul, matmul, shapes)
    assert relayed.names == [name] * 3
    # Only a sum over a batch and over rows that lie apart needs a copy.
    assert relayed.copies == 0 or len(shapes[0]) < len(shapes[1]) or 1 in shapes[0]


def test_slices_are_read_by_their_strides_from_a_start_that_changes():
    a, b = whole_numbers(4, 20, 30), whole_numbers(4, 16, 12)
    with running() as relayed:
        left, right = stored(a), stored(b)
        # Enough turns for a CUDA graph, which must not keep a start.
        for start in (1, 1, 1, 1, 2, 3, 3):
            y = left[1:, start : start + 14 : 2, start : start + 8] @ right[1:, 3:11, :5]
            expected = a[1:, start : start + 14 : 2, start : start + 8] @ b[1:, 3:11, :5]
            np.testing.assert_array_equal(y.numpy(), expected)
    assert relayed.names == ["cublas_batched_matmul"] * 7
    assert relayed.copies == 0


def test_operands_that_are_no_matrices_are_copied():
    a, b, rows = whole_numbers(6, 18), whole_numbers(9, 4), np.arange(40) * 7 % 6
    with running() as relayed:
        y = stored(a)[stored(rows)][:, ::2] @ stored(b)[::-1]
        np.testing.assert_array_equal(y.numpy(), a[rows][:, ::2] @ b[::-1])
    assert (relayed.names, relayed.copies) == (["cublas_matmul"], 2)


def attention(qkv, weight):
    """Without its softmax, which is not what this is about."""
    batch, tokens, width = qkv.shape
    parts = (qkv[:, :, n * width // 3 : (n + 1) * width // 3] for n in range(3))
    q, k, v = (part.reshape(batch, tokens, 2, -1).transpose(1, 2) for part in parts)
    return (q @ k.transpose(2, 3) @ v).transpose(1, 2).reshape(batch, tokens, -1) @ weight


def test_the_heads_of_attention_are_never_copied():
    relayed = check(attention, attention, [(3, 5, 24), (8, 6)])
    assert relayed.names == ["cublas_batched_matmul"] * 6 + ["cublas_matmul"] * 3
    assert relayed.copies == 0
    assert {x.batches for x in relayed.operations} == {(1,), (2, 3)}
    # The one other kernel puts the three gradients side by side.
    assert len(relayed.schedules) == 10


def test_batches_that_would_take_many_calls_are_copied_instead():
    a, b = whole_numbers(9, 5, 8, 4), whole_numbers(9, 8, 4, 6)
    with running() as relayed:
        y = stored(a).transpose(1, 2) @ stored(b)
        np.testing.assert_array_equal(y.numpy(), a.transpose(0, 2, 1, 3) @ b)
    assert [x.batches for x in relayed.operations] == [(72,)]
    assert relayed.copies == 1


def test_a_half_layer_with_a_bias_stays_in_16_bits():
    shapes = [(3, 5, 16), (8, 16), (8,)]
    relayed = check(jt.nn.linear, torch.nn.functional.linear, shapes, "bfloat16")
    assert [(x.dtype, x.result_dtype) for x in relayed.operations] == [("bfloat16",) * 2] * 3
    assert {x.dtype for s in relayed.schedules for x in s.kernel.operands} == {"bfloat16"}


def test_half_floats_are_summed_in_float32():
    ones = stored(np.ones((2, 4096), "float16"))
    np.testing.assert_array_equal((ones @ ones.t()).numpy(), np.full((2, 2), 4096))


def test_a_sum_of_half_floats_that_is_wanted_in_float32_is_not_rounded():
    a, b = rounded(5, 40, dtype="float16") * 300, rounded(40, 6, dtype="float16") * 300
    with running() as relayed:
        y = stored(a).float32() @ stored(b).float32()
        assert_close(y, a.astype("float64") @ b.astype("float64"))
    assert [(x.dtype, x.result_dtype) for x in relayed.operations] == [("float16", "float32")]


def test_a_half_factor_is_widened_for_a_float32_one():
    a, b = rounded(5, 40, dtype="bfloat16"), rounded(40, 6)
    assert_close(stored(a) @ stored(b), a.astype("float64") @ b)
