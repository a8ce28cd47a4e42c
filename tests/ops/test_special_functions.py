"""Each digit of the composed functions, over their whole range and at their special points."""

import itertools

import mpmath
import numpy as np
import pytest
import torch

import jtvm as jt
from tests.ops.checks import assert_close, assert_same

SPECIAL = [0.0, -0.0, 1, -1, 2, -2, 0.5, -2.5, np.inf, -np.inf, np.nan, 1e-30, 1e30]
BOTH_WIDTHS = pytest.mark.parametrize("dtype", ["float32", "float64"])


def assert_as_torch(names, arrays, dtype, ulps, floor=0):
    """Relative to each value, or to `floor` if that is larger."""
    arrays = [np.asarray(values, dtype) for values in arrays]
    results = [getattr(jt, name)(*(jt.array(x, dtype) for x in arrays)) for name in names]
    tolerance = ulps * np.finfo(dtype).eps
    for name, result in zip(names, jt.fetch_sync(results), strict=True):
        expected = getattr(torch, name)(*(torch.tensor(x).double() for x in arrays))
        expected = expected.to(getattr(torch, dtype)).numpy()
        assert result.dtype == dtype
        np.testing.assert_allclose(result, expected, tolerance, floor * tolerance, err_msg=name)


@BOTH_WIDTHS
def test_small_and_extreme_arguments_keep_their_digits(dtype):
    sizes = np.geomspace(1e-20, 80, 300)
    near_one = 1 - np.geomspace(np.finfo(dtype).epsneg, 1, 300)
    values = np.concatenate([SPECIAL, sizes, -sizes, near_one, -near_one])
    assert_as_torch(["expm1", "log1p", "log2", "erfinv"], [values], dtype, 16)


@BOTH_WIDTHS
def test_log2_of_a_power_of_two_is_whole(dtype):
    exponents = np.arange(-120, 120)
    assert_same(jt.array(2.0**exponents, dtype).log2(), exponents)


@BOTH_WIDTHS
def test_every_pair_of_special_points(dtype):
    limits = np.finfo(dtype)
    points = [*SPECIAL, limits.max / 2, limits.tiny]
    assert_as_torch(
        ["atan2", "hypot"], np.array(list(itertools.product(points, points))).T, dtype, 4
    )


def test_gradients_at_the_origin_are_zero():
    y, x = jt.zeros(2), jt.zeros(2)
    for gradient in jt.grad(jt.atan2(y, x) + jt.hypot(y, x), [y, x]):
        assert_same(gradient, [0, 0])


@pytest.mark.parametrize(("dtype", "ulps"), [("float32", 1), ("float64", 200)])
def test_gamma_functions_on_both_sides_of_zero(dtype, ulps):
    values = np.concatenate([SPECIAL, np.geomspace(1e-9, 1e9, 200), np.arange(-20.05, 20, 0.1)])
    assert_as_torch(["lgamma", "digamma"], [values], dtype, ulps, floor=1)


def test_gamma_functions_can_be_applied_as_in_jittor():
    assert_same(jt.math_util.lgamma.apply(jt.array([1, 2])), [0, 0], "float32")
    assert_close(
        jt.math_util.digamma.apply(jt.array([1, 2])), [-np.euler_gamma, 1 - np.euler_gamma]
    )


def lower_gamma(a, x):
    return mpmath.gammainc(a, 0, x, regularized=True)


def test_igamma_over_many_scales_with_the_gradient_of_alpha():
    scales = [1e-4, 0.03, 0.5, 1, 1.5, 2, 7, 30, 33, 400]
    pairs = list(itertools.product(scales, scales))
    a, x = (jt.array64(column) for column in np.array(pairs).T)
    y = jt.math_util.igamma(a, x)
    values, slopes = jt.fetch_sync([y, jt.grad(y, a)])
    np.testing.assert_allclose(values, [float(lower_gamma(*pair)) for pair in pairs], 1e-11)
    expected = [float(mpmath.diff(lower_gamma, pair, (1, 0))) for pair in pairs[::7]]
    np.testing.assert_allclose(slopes[::7], expected, 1e-9, 1e-11)


def test_igamma_at_special_points():
    points = [0.0, 1, 3, -1, np.inf, -np.inf, np.nan]
    a, x = np.array(list(itertools.product(points, points)), "float32").T
    expected = torch.igamma(torch.tensor(a), torch.tensor(x)).numpy()
    assert_close(jt.igamma(a, x), np.where(np.isnan(a) | np.isnan(x), np.nan, expected))


def test_infinities_by_sign():
    x = jt.array([np.inf, -np.inf, np.nan, 1])
    assert_same(x.isposinf(), [True, False, False, False])
    assert_same(x.isneginf(), [False, True, False, False])


def test_safe_log_is_finite_and_lets_the_gradient_through():
    x = jt.array([0, -3, 2, np.inf])
    clipped = np.array([1e-30, 1e-30, 2, 1e30])
    assert_close(x.safe_log(), np.log(clipped))
    assert_close(jt.grad(x.safe_log(), x), 1 / clipped)


def test_logsumexp_of_large_and_infinite_rows():
    x = jt.array([[1e4, 1e4], [-np.inf, -np.inf], [np.inf, 0], [-np.inf, 3], [np.nan, 0]])
    assert_close(jt.nn.logsumexp(x, 1), [1e4 + np.log(2), -np.inf, np.inf, 3, np.nan])


@pytest.mark.parametrize("p", [1, 2])
def test_normalize_leaves_zeros_and_does_not_overflow_half_floats(p):
    assert_same(jt.float16([[0, 0], [0, 60000]]).normalize(p), [[0, 0], [0, 1]], "float16")


def test_the_zero_norm_counts():
    assert_same(jt.array([[0, -3, 2]]).norm(0), [2], "float32")
