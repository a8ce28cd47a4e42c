import operator

import numpy as np
import pytest
import torch

import jtvm as jt
from tests.ops.checks import assert_close, assert_same, check_against_torch, sample

ARITHMETIC = [
    operator.add,
    operator.sub,
    operator.mul,
    operator.truediv,
    operator.mod,
    operator.pow,
]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
BITWISE = [operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift]


@pytest.mark.parametrize("op", ARITHMETIC)
def test_operator_broadcasts_and_has_two_derivatives(op):
    a, b = sample(3, 1, 5, low=0.5), sample(7, 1, low=0.5)
    check_against_torch(op, op, a, b, order=2)


@pytest.mark.parametrize("op", ARITHMETIC + COMPARISONS)
@pytest.mark.parametrize("other", [1.5, 2, np.float32(1.5), np.array([1.5, 1, 2]), [1.5, 1, 2]])
def test_operator_takes_numbers_arrays_and_lists_on_either_side(op, other):
    data = np.array([0.5, 1.0, 2.25], "float32")
    x = jt.array(data)
    for result, expected in ((op(x, other), op(data, other)), (op(other, x), op(other, data))):
        assert isinstance(result, jt.Var)
        assert result.dtype == ("bool" if op in COMPARISONS else "float32")
        assert_close(result, expected)


@pytest.mark.parametrize("op", [*BITWISE, operator.floordiv, operator.mod, operator.pow])
def test_integer_operators(op):
    a, b = np.array([-7, 0, 5, 12, 3], "int32"), np.array([2, 3, 1, 4, 3], "int32")
    assert_same(op(jt.array(a), jt.array(b)), op(a, b), "int32")
    assert_same(op(3, jt.array(b)), op(3, b), "int32")


@pytest.mark.parametrize(
    "name", ["iadd", "isub", "imul", "ifloordiv", "imod", "ipow", "iand", "ior", "ixor", "ilshift"]
)
def test_in_place_operator_rebinds_the_same_object(name):
    data = np.array([5, -6, 7], "int32")
    x = jt.array(data).name("x")
    earlier = x + 0
    assert getattr(operator, name)(x, 2) is x
    assert_same(x, getattr(operator, name)(data.copy(), 2))
    assert_same(earlier, data)
    assert x.name() == "x"


@pytest.mark.parametrize("name", ["maximum", "minimum"])
def test_maximum_and_minimum(name):
    check_against_torch(getattr(jt, name), getattr(torch, name), sample(3, 5), sample(5))
    assert np.isnan(getattr(jt, name)([np.nan, 1], [1, np.nan]).numpy()).all()


@pytest.mark.parametrize("name", ["logical_and", "logical_or", "logical_xor"])
def test_logical_operators_ask_whether_a_value_is_zero(name):
    a, b = np.array([0, 0.5, 0, -2]), np.array([0, 0, 256, 1])
    assert_same(getattr(jt, name)(a, b), getattr(np, name)(a, b), "bool")


def test_division_rounds_down_as_in_numpy():
    assert_same(jt.array([-7, 7]) // 2, [-4, 3], "int32")
    assert_same(jt.array([-7.5, 7.5]) // 2, [-4, 3], "int32")
    assert_same(jt.float64([-7.5, 7.5]) // 2, [-4, 3], "int64")
    assert_same(jt.array([-7, 7]) % 3, [2, 1])


def test_integer_division_by_zero_gives_zero():
    x = jt.array([5, -5, -(2**31)])
    assert_same(x // jt.array([0, 0, -1]), [0, 0, -(2**31)])
    assert_same(x % 0, [0, 0, 0])


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, -1, -2, 0.5, 2.0, 2.5, 11])
def test_power_of_a_number(exponent):
    data = np.array([-np.inf, -2, -0.0, 0, 0.3, 3, np.inf, np.nan], "float32")
    with np.errstate(all="ignore"):
        assert_close(jt.array(data) ** exponent, data**exponent)
    check_against_torch(lambda x: x**exponent, lambda x: x**exponent, sample(5, low=0.5))


def test_nan_compares_unequal():
    x = jt.array([np.nan, 1])
    assert_same(x != x, [True, False])
    assert_same(x == x, [False, True])


def test_bools_add_as_or_and_multiply_as_and():
    a, b = jt.array([True, True, False]), jt.array([True, False, False])
    assert_same(a + b, [True, True, False], "bool")
    assert_same(a * b, [True, False, False], "bool")
    assert_same(a * 1000, [1000, 1000, 0], "int32")
    assert_same(~a, [False, False, True], "bool")


def test_comparing_integers_never_wraps():
    x = jt.uint8([0, 255])
    assert_same(x < 1000, [True, True])
    assert_same(x > -1, [True, True])
    assert_same(x == jt.array(256), [False, False])
    assert_same(x < 2**70, [True, True])


def test_wide_operands_stay_exact():
    assert (jt.int64([1]) + 2**40).item() == 2**40 + 1
    assert (jt.float64([1]) * 0.1).item() == 0.1
    assert_same(jt.float64([1, 1]) * np.array([0.1, 0.3]), [0.1, 0.3], "float64")


def test_an_integer_wraps_before_it_is_widened():
    x = jt.array(np.array([2_000_000_000, 7], "int32"))
    assert_same((x + x).int64(), [-294967296, 14], "int64")


def test_a_number_beyond_the_float_dtype_is_infinite():
    assert_same(jt.float16([1, -1]) * 1e9, [np.inf, -np.inf], "float16")
    assert_same(jt.array([1.0, -1.0]) * 10**400, [np.inf, -np.inf], "float32")


def test_binary_by_name():
    assert_same(jt.binary([1, 5], [3, 2], "maximum"), [3, 5])
    assert_same(jt.array([1, 5]).binary(2, "mul"), [2, 10])
    with pytest.raises(ValueError, match="'plus' is not a binary operator"):
        jt.binary(1, 2, "plus")


def test_empty_operands():
    assert_same(jt.zeros((0, 3)) + jt.ones(3), np.zeros((0, 3)), "float32")


def test_mistakes_raise_at_the_call():
    with pytest.raises(RuntimeError, match=r"add: the shapes \[2, 3\] and \[4\]"):
        jt.zeros((2, 3)) + jt.zeros(4)
    with pytest.raises(OverflowError, match="1000 does not fit int8"):
        jt.int8([1, 2]) + 1000
    with pytest.raises(TypeError, match=r"bitwise_and takes .* not float32"):
        jt.zeros(2) & jt.zeros(2)
    for wrong in (None, "1", 1j):
        with pytest.raises(TypeError, match="cannot make a Var"):
            jt.zeros(2) + wrong


def test_a_var_is_unequal_to_what_is_no_data():
    x = jt.zeros(2)
    assert operator.eq(x, None) is False
    assert operator.ne(x, "text") is True


@pytest.mark.parametrize("as_exponent", [int, jt.float32], ids=["number", "var"])
def test_every_derivative_of_a_polynomial_is_right_at_zero(as_exponent):
    points = np.array([0, -0.0, 1e-30, -1.5, 2], "float32")
    x, polynomial = jt.array(points), np.polynomial.Polynomial([3, -2, 5])
    y = sum(x ** as_exponent(n) * (x * 0 + c) for n, c in enumerate(polynomial.coef.tolist()))
    for order in range(1, 5):
        y = jt.grad(y, x)
        np.testing.assert_allclose(y.numpy(), polynomial.deriv(order)(points), 1e-6)


def test_the_slope_in_the_exponent_of_a_power_of_zero_can_be_differentiated():
    bases, exponents, weights = jt.float32([0, 0, 2]), jt.float32([0.5, 3, 3]), jt.ones(3)
    slopes = jt.grad(weights * bases**exponents, exponents)
    np.testing.assert_allclose(jt.grad(slopes, weights).numpy(), [0, 0, 8 * np.log(2)], 1e-6)


@pytest.mark.parametrize("exponent", [-2, -3, -4])
def test_the_gradient_of_a_negative_power_overflows_no_sooner_than_pytorchs(exponent):
    values = [0, 1e-10, 1e-7, -1e-5, 0.3]
    x, tensor = jt.array(values), torch.tensor(values, requires_grad=True)
    (expected,) = torch.autograd.grad((tensor**exponent).sum(), tensor)
    np.testing.assert_allclose(jt.grad(x**exponent, x).numpy(), expected, 1e-5)


@pytest.mark.parametrize(
    "formula",
    [
        lambda lib, f, x, a, b: f.mse_loss(a, b),
        lambda lib, f, x, a, b: lib.lerp(a, b, 0.25),
        lambda lib, f, x, a, b: x.add(b, alpha=3).sub(a, alpha=-2),
        lambda lib, f, x, a, b: lib.baddbmm(b, x[None, :, None], x[None, None], beta=3),
    ],
)
def test_bytes_do_not_wrap_around_on_the_way_to_a_float(formula):
    arrays = np.float32([1, 2]), np.uint8([1, 200]), np.uint8([2, 100])
    expected = formula(torch, torch.nn.functional, *(torch.tensor(a).float() for a in arrays))
    assert_close(formula(jt, jt.nn, *map(jt.array, arrays)), expected.numpy())
