"""exp, log, tanh, sigmoid and erf: their error, their special values, and that kernels agree."""

import numpy as np
import pytest
from mpmath import mp

import jtvm as jt

MOST_ULP = 4
EXACT = {
    "exp": mp.exp,
    "log": mp.log,
    "tanh": mp.tanh,
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "erf": mp.erf,
}
INF, NAN = np.inf, np.nan
SPECIAL = {
    "exp": [(0.0, 1), (-0.0, 1), (INF, INF), (-INF, 0), (1e9, INF), (-1e9, 0)],
    "log": [(0.0, -INF), (-0.0, -INF), (1, 0), (INF, INF), (-INF, NAN), (-1, NAN), (-1e-40, NAN)],
    "tanh": [(0.0, 0.0), (-0.0, -0.0), (INF, 1), (-INF, -1), (30, 1), (-1e30, -1)],
    "sigmoid": [(0.0, 0.5), (-0.0, 0.5), (INF, 1), (-INF, 0), (50, 1), (-1e9, 0)],
    "erf": [(0.0, 0.0), (-0.0, -0.0), (INF, 1), (-INF, -1), (7, 1), (-1e30, -1)],
}

every_function = pytest.mark.parametrize("name", EXACT)
every_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])


def in_one_loop(name, x):
    return getattr(jt.array(x, dtype=x.dtype.name), name)().numpy()


def in_rows(name, x):
    """A broadcast operand takes the kernel from tensor expressions to direct loops."""
    rows = jt.array(np.stack([x, x]), dtype=x.dtype.name)
    ones = jt.array(np.ones((2, 1)), dtype=x.dtype.name)
    return getattr(rows * ones, name)().numpy()[1]


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    is_number = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[is_number]), np.signbit(expected[is_number]))


def arguments(dtype):
    """Every magnitude, the ordinary ones more densely, and the neighbours of each threshold."""
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    ends = np.array([info.smallest_subnormal, info.smallest_normal, info.max], dtype)
    underflow, denormal, overflow = np.abs(np.log(ends.astype("float64")))
    joints = [np.log(2) / 4, np.log(2) / 2, np.log(2), 0.5**0.5, 1, 2**0.5, 4, 6, 20, 40]
    thresholds = np.array([*joints, underflow, underflow + np.log(2), denormal, overflow], dtype)
    sizes = [
        ends,
        np.exp(rng.uniform(-underflow, overflow, 200)),
        rng.uniform(0, ends[1], 20),
        rng.uniform(denormal, underflow + 2, 100),
        *(rng.uniform(0, limit, 300) for limit in (0.5, 2, 8, 40, 2 * overflow)),
        *(thresholds + steps * np.spacing(thresholds) for steps in range(-2, 3)),
    ]
    positive = np.concatenate(sizes).astype(dtype)
    return np.concatenate([positive, -positive])


def error_in_ulp(name, x, result):
    info = np.finfo(x.dtype)
    # Beyond this only log still changes, and mpmath would take long to say so.
    exact = EXACT[name](mp.mpf(float(x if name == "log" else np.clip(x, -2000, 2000))))
    if abs(exact) > float(info.max):
        return 0 if result == INF else INF
    _, exponent = mp.frexp(max(abs(exact), float(info.smallest_normal)))
    return float(mp.ldexp(abs(float(result) - exact), info.nmant + 1 - exponent))


@every_dtype
@every_function
def test_error_is_within_the_bound(name, dtype):
    x = arguments(dtype)
    x = x[x > 0] if name == "log" else x
    with mp.workprec(80):
        errors = [error_in_ulp(name, *pair) for pair in zip(x, in_one_loop(name, x), strict=True)]
    assert np.max(errors) <= MOST_ULP, f"at {x[np.argmax(errors)]!r}"


@every_dtype
@every_function
@pytest.mark.parametrize("route", [in_one_loop, in_rows])
def test_special_values(route, name, dtype):
    pairs = np.array([*SPECIAL[name], (NAN, NAN), (-NAN, NAN)], dtype)
    # The fraction of a NaN must not be taken for an exponent, nor carry into one.
    full_nan = np.frombuffer(b"\xff" * pairs[0].nbytes, dtype)
    x, expected = np.resize(np.vstack([pairs, full_nan]), (127, 2)).T.copy()
    assert_identical(route(name, x), expected)


@every_dtype
@every_function
def test_every_kind_of_loop_gives_the_same_bits(name, dtype):
    x = arguments(dtype)
    expected = in_one_loop(name, x)
    assert_identical(in_rows(name, x), expected)
    with jt.flag_scope(compile_options={"lanes": 1}):
        assert_identical(in_one_loop(name, x), expected)
        assert_identical(in_rows(name, x), expected)


@every_dtype
@pytest.mark.parametrize(("name", "lowest"), [("tanh", -1), ("erf", -1), ("sigmoid", 0)])
def test_saturation_never_overshoots(name, lowest, dtype):
    result = in_one_loop(name, np.linspace(-45, 45, 200_001, dtype=dtype))
    assert lowest <= result.min()
    assert result.max() == 1
