import numpy as np
import pytest
import torch

import jtvm as jt
from tests.ops.checks import assert_close, assert_same, check_against_torch, sample

DOMAINS = {
    **dict.fromkeys(["abs", "negative", "exp", "sigmoid", "erf", "sin", "cos"], (-2, 2)),
    **dict.fromkeys(["sinh", "cosh", "tanh", "atan", "asinh"], (-2, 2)),
    **dict.fromkeys(["tan", "asin", "acos", "atanh"], (-0.9, 0.9)),
    **dict.fromkeys(["log", "sqrt", "rsqrt", "acosh"], (1.2, 4)),
}


@pytest.mark.parametrize("name", DOMAINS)
def test_function_and_two_derivatives(name):
    low, high = DOMAINS[name]
    data = sample(3, 7, low=low, high=high)
    check_against_torch(getattr(jt, name), getattr(torch, name), data, order=2)
    assert getattr(jt.Var, name) is getattr(jt, name)


def test_rounding_takes_halves_away_from_zero():
    x = jt.array([-2.5, -0.5, 0.4, 0.5, 1.5, 2.5])
    assert_same(x.round(), [-3, -1, 0, 1, 2, 3], "float32")
    assert_same(x.round_int(), [-3, -1, 0, 1, 2, 3], "int32")
    assert_same(x.floor_int(), [-3, -1, 0, 0, 1, 2], "int32")
    assert_same(x.ceil(), [-2, 0, 1, 1, 2, 3], "float32")
    assert_same(jt.int64([2**40 + 1]).floor(), [2**40 + 1], "int64")


@pytest.mark.parametrize("name", ["isnan", "isinf", "isfinite"])
@pytest.mark.parametrize("data", [[np.nan, np.inf, -np.inf, 3e38, 0.0], [1, 0]])
def test_classification(name, data):
    assert_same(getattr(jt, name)(data), getattr(np, name)(data), "bool")


def test_integers_become_floats():
    assert jt.sqrt(jt.array([4, 9])).dtype == "float32"
    assert_same(jt.sqrt(jt.int64([4, 9])), [2, 3], "float64")
    assert_same(jt.sqr([4, -9]), [16, 81], "int32")


def test_exp_of_half_precision_is_float32():
    result = jt.float16([12.0, 1.0]).exp()
    assert result.dtype == "float32"
    assert_close(result, np.exp([12.0, 1.0]))


def test_gradient_of_abs_at_zero_is_zero():
    x = jt.array([-1.0, 0.0, 2.0])
    assert_same(jt.grad(abs(x), x), [-1, 0, 1])


def test_unary_by_name():
    assert_same(jt.unary([-1.0, np.nan, 2.0], "relu"), [0, np.nan, 2])
    assert_same(jt.unary([-1.5, 2.5], "int32"), [-1, 2], "int32")
    assert_same(jt.logical_not([0.0, 0.5]), [True, False])
    assert_same(~jt.array([0, 5]), [-1, -6])
    with pytest.raises(ValueError, match="'square' is not a unary operator"):
        jt.unary([1.0], "square")
