"""sin, cos, tan and pow of float32, against the C library's float64."""

import numpy as np
import pytest

import jtvm as jt

MOST_ULP = 4
# Among the float32 values that lie nearest to a multiple of a quarter turn.
NEAR_ZEROS = [16367173 * 2.0**72, 16367173 * 2.0**73, 10741887 * 2.0**11, 252.89820861816406]


def ulps(result, exact):
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = exact.astype("float32")
        errors = np.abs(result - exact) / np.spacing(np.abs(nearest))
    return np.where(result == nearest, 0, errors)


def angles():
    rng = np.random.default_rng(0)
    every_size = rng.integers(0x7F800000, size=200_000, dtype="uint32").view("float32")
    quarter_turns = np.arange(5000) * (np.pi / 2)
    sizes = [every_size, rng.uniform(0, 10, 50_000), quarter_turns, NEAR_ZEROS]
    positive = np.concatenate(sizes).astype("float32")
    return np.concatenate([positive, -positive])


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_the_error_at_every_size_in_every_kind_of_loop(name):
    x = angles()
    result = getattr(jt, name)(x).numpy()
    errors = ulps(result, getattr(np, name)(x.astype("float64")))
    assert errors.max() <= MOST_ULP, f"at {x[errors.argmax()]!r}"
    with jt.flag_scope(compile_options={"lanes": 1}):
        rows = getattr(jt, name)(jt.array(np.stack([x, x])) * jt.array([[1.0], [1.0]])).numpy()
    np.testing.assert_array_equal(rows[1], result)


def test_sine_and_cosine_reach_one_and_no_more():
    x = jt.array(angles())
    assert np.abs(x.sin().numpy()).max() == np.abs(x.cos().numpy()).max() == 1


def test_powers_are_rounded_from_float64():
    rng = np.random.default_rng(0)
    base = np.exp(rng.uniform(-100, 88, 100_000) * rng.choice([1, 1e-2, 1e-5], 100_000))
    # The results span all of float32, and go beyond it on both sides.
    exponent = (rng.uniform(-110, 95, base.size) / np.log(base)).astype("float32")
    base = base.astype("float32")
    with np.errstate(over="ignore"):
        exact = base.astype("float64") ** exponent.astype("float64")
    assert ulps(jt.pow(base, exponent).numpy(), exact).max() <= 0.501


def test_whole_powers_are_exact_and_signed():
    base, exponent = np.meshgrid(np.arange(-9.0, 10), np.arange(8.0))
    np.testing.assert_array_equal(jt.pow(base, exponent).numpy(), base**exponent)
