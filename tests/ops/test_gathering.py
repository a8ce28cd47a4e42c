import numpy as np
import pytest
import torch

import jtvm as jt
from tests.ops.checks import assert_same, check_against_torch, sample

SHAPE = (3, 5, 19)
TORCH_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "amax", "minimum": "amin"}


def repeating_indices(dim):
    """Longer than the tensor along `dim`, and shorter along the other axes."""
    shape = [extent - 1 for extent in SHAPE]
    shape[dim] = SHAPE[dim] + 2
    return np.random.default_rng(0).integers(SHAPE[dim], size=shape)


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_gather(dim):
    index = repeating_indices(dim)
    check_against_torch(
        lambda x: x.gather(dim, jt.array(index)),
        lambda x: x.gather(dim, torch.tensor(index)),
        sample(*SHAPE),
    )


@pytest.mark.parametrize("dim", [0, -1])
def test_scatter_assigns(dim):
    index = sample(*SHAPE).argsort(dim)[:2, :4, :17]
    check_against_torch(
        lambda x, src: x.scatter(dim, jt.array(index), src),
        lambda x, src: x.scatter(dim, torch.tensor(index), src[:2, :4, :17]),
        sample(*SHAPE),
        sample(2, 6, 18),
    )


@pytest.mark.parametrize("reduce", TORCH_REDUCTIONS)
def test_scatter_reduces(reduce):
    index = repeating_indices(1)
    check_against_torch(
        lambda x, src: jt.scatter(x, 1, index, src, reduce),
        lambda x, src: x.scatter_reduce(1, torch.tensor(index), src, TORCH_REDUCTIONS[reduce]),
        sample(*SHAPE),
        sample(*index.shape),
    )


def test_products_with_zeros_have_two_derivatives():
    check_against_torch(
        lambda x, src: x.scatter(0, [0, 0, 1, 1, 2, 2, 2], src, reduce="multiply"),
        lambda x, s: x * torch.stack([s[0] * s[1], s[2] * s[3], s[4] * s[5] * s[6]]),
        sample(3),
        np.array([2, 3, 0, 5, 0, 0, 7], "float32"),
        order=2,
    )


def test_the_last_value_for_an_element_stays():
    assert_same(jt.zeros(3).scatter(0, [1, 1, 0, 1], [1, 2, 3, 4]), [3, 4, 0], "float32")


def test_negative_indices_count_from_the_end():
    x = jt.array([[1, 2, 3], [4, 5, 6]])
    assert_same(jt.gather(x, 1, jt.int8([[-1, 0], [-3, -2]])), [[3, 1], [4, 5]], "int32")
    assert_same(x.scatter(0, jt.int64([[-1, -2]]), [[7, 8]]), [[1, 8, 3], [7, 5, 6]])


def test_one_number_is_cast_and_goes_everywhere():
    x, index = jt.full((2, 3), 2, "int32"), [[2], [0]]
    assert_same(x.scatter(1, index, 7.9), [[2, 2, 7], [7, 2, 2]], "int32")
    assert_same(x.scatter(1, index, jt.array([[[3]]]), "multiply"), [[2, 2, 6], [6, 2, 2]])
    assert_same(jt.zeros(3, "bool").scatter(0, [2, 2], True, "add"), [False, False, True], "bool")


def test_only_the_underscore_changes_the_var():
    x = jt.zeros(2)
    before = x.clone()
    x.scatter(0, [0], 5).sync()
    assert x.scatter_(0, [1], 1) is x
    assert_same(x, [0, 1])
    assert_same(before, [0, 0])


def test_an_empty_index():
    x = jt.ones((2, 3))
    assert_same(x.scatter(1, jt.array([]), 0), np.ones((2, 3)))
    assert_same(x.gather(1, jt.zeros((2, 0), "int32")), np.ones((2, 0)))


@pytest.mark.parametrize("bad", [3, -4, 2**30])
@pytest.mark.parametrize("is_computed", [False, True])
def test_an_index_out_of_range(bad, is_computed):
    x, index = jt.ones((2, 3)), jt.array([[0], [bad]])
    index = index * 1 if is_computed else index
    with pytest.raises(IndexError, match=rf"index {bad} .* axis 1 of shape \[2, 3\] in gather"):
        x.gather(1, index).numpy()
    with pytest.raises(IndexError, match=f"index {bad} .* in scatter"):
        x.scatter(1, index, 0).numpy()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.gather(2, [[0]]), ValueError, "gather: axis 2 is out of range"),
        (lambda x: x.gather(0, [0]), ValueError, "as many axes"),
        (lambda x: x.gather(1, [[0], [0], [0]]), ValueError, "longer only along axis 1"),
        (lambda x: x.gather(1, [[0.0]]), IndexError, "must be integers, not float32"),
        (lambda x: x.scatter(1, [[True]], 0), IndexError, "must be integers, not bool"),
        (lambda x: x.scatter(1, [[0, 1, 2]], [[1, 2]]), ValueError, r"source of shape \[1, 2\]"),
        (lambda x: x.scatter(1, [[0]], 1, "mean"), ValueError, "reduce is one of void, add"),
        (lambda x: jt.scatter_([1], 0, [0], 1), TypeError, "changes a Var, not list"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(jt.ones((2, 3)))
