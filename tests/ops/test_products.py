import operator

import numpy as np
import pytest

import jtvm as jt
from tests.ops.checks import assert_close, assert_same, check_against_torch, sample


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3, 17), (17, 5)),
        ((1, 1), (1, 1)),
        ((5, 1), (1, 3)),
        ((7,), (7,)),
        ((7,), (7, 3)),
        ((3, 7), (7,)),
        ((7,), (2, 7, 3)),
        ((2, 3, 7), (7,)),
        ((2, 3, 7), (7, 5)),
        ((3, 7), (2, 7, 5)),
        ((2, 1, 3, 7), (5, 7, 3)),
        ((0, 3), (3, 2)),
        ((2, 0), (0, 3)),
    ],
)
def test_matmul_and_gradients(left, right):
    check_against_torch(operator.matmul, operator.matmul, sample(*left), sample(*right, seed=9))


@pytest.mark.parametrize(
    ("left", "right"), [((7,), (5, 7)), ((2, 3, 7), (5, 7)), ((2, 3, 7), (2, 5, 7))]
)
def test_matmul_transpose(left, right):
    check_against_torch(jt.matmul_transpose, lambda a, b: a @ b.mT, sample(*left), sample(*right))


def test_second_derivatives():
    def function(a, b):
        return (a @ b).tanh()

    check_against_torch(function, function, sample(3, 5) / 2, sample(5, 2) / 2, order=2)


def test_reflected_in_place_and_batched_forms():
    a, b = sample(2, 3, 3), sample(2, 3, 3, seed=1)
    assert_close(a @ jt.array(b), a @ b)
    assert_close(jt.bmm(a, b), a @ b)
    assert_close(jt.bmm_transpose(a, b), a @ b.mT)
    x = same = jt.array(a)
    x @= b
    assert_close(same, a @ b)


def test_dtypes():
    assert_same(jt.array([[1, 2]]) @ jt.array([[3], [4]]), [[11]], "int32")
    assert_same(jt.array([[1, 2]]) @ jt.float64([[3], [4]]), [[11]], "float64")
    assert_same(jt.array([True, True]) @ jt.array([False, True]), [True], "bool")
    # Each product is beyond float16, and their sum is not.
    assert_same(jt.float16([300, -300, 1]) @ jt.float16([300, 300, 5]), [5], "float16")


def test_mistakes_raise_at_the_call():
    with pytest.raises(ValueError, match=r"matmul: .* \[2, 3\] and \[4, 5\]"):
        jt.zeros((2, 3)) @ np.zeros((4, 5))
    with pytest.raises(ValueError, match=r"batch axes .* \[2, 3, 3\] and \[4, 3, 3\]"):
        jt.zeros((2, 3, 3)) @ jt.zeros((4, 3, 3))
    with pytest.raises(ValueError, match="batches of matrices"):
        jt.bmm(jt.zeros((3, 3)), jt.zeros((3, 3)))
