"""A scalar that does not fit the result's dtype still counts with its whole value."""

import operator

import numpy as np
import pytest

import jtvm as jt

HALVES = np.array([0, 0.25, -0.75, 1000, 60000], "float16")
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


@pytest.mark.parametrize("wrap", [lambda number: number, jt.array], ids=["number", "var"])
@pytest.mark.parametrize("op", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_float16_with_a_scalar_beyond_its_range(op, wrap):
    x, wide = jt.array(HALVES), HALVES.astype("float32")
    for number in (65536.0, 100_000, -1e9, 1e-8, 3e-7):
        results = op(x, wrap(number)), op(wrap(number), x)
        with np.errstate(all="ignore"):
            exact = op(wide, np.float32(number)), op(np.float32(number), wide)
            for result, want in zip(results, exact, strict=True):
                np.testing.assert_array_equal(result.numpy(), want.astype("float16"), strict=True)


def test_a_float16_sum_is_divided_by_a_large_count():
    x, count = jt.array(HALVES), jt.ones(100_000, "bool").sum()
    mean = x / count
    assert mean.tolist() == (HALVES.astype("float32") / 100_000).astype("float16").tolist()
    assert jt.grad(mean, x).tolist() == [np.float16(1e-5)] * len(HALVES)


def test_the_other_float16_operators_with_a_large_scalar():
    x = jt.array([-60000, 60000], "float16")
    assert (x % 70_000).tolist() == [10_000, 60_000]
    assert (200_000 // x).dtype == "int16"
    assert (200_000 // x).tolist() == [-4, 3]
    assert x.add(jt.array(2.0**20), alpha=2.0**-10).tolist() == [-58976, 61024]


def test_a_comparison_of_floats_rounds_the_scalar():
    x = jt.array([0.1, 0.2], "float16")
    assert (x == 0.1).tolist() == (x == jt.array(0.1)).tolist() == [True, False]


@pytest.mark.parametrize(
    ("dtype", "scalar"), [("uint8", 300), ("int8", 200), ("uint32", -46), ("int32", 2**32 + 5)]
)
@pytest.mark.parametrize("name", ["maximum", "minimum", "floor_divide", "mod"])
def test_integers_with_a_scalar_that_does_not_fit(name, dtype, scalar):
    values = np.array([1, 25, 82, 127])
    x, y = jt.array(values, dtype), jt.array64([scalar])
    ours, numpys = getattr(jt, name), getattr(np, name)
    for result, want in [
        (ours(x, y), numpys(values, scalar)),
        (ours(y, x), numpys(scalar, values)),
    ]:
        np.testing.assert_array_equal(result.numpy(), want.astype(dtype), strict=True)


def test_shifts_and_powers_of_a_scalar_that_does_not_fit():
    x = jt.array([2, 4], "int8")
    assert (jt.array(300) >> x).tolist() == [75, 18]
    assert (x ** jt.array(256)).tolist() == [0, 0]


@pytest.mark.parametrize("dtype", ["uint8", "uint32", "uint64"])
@pytest.mark.parametrize("clip", [jt.clamp, jt.safe_clip])
def test_bounds_that_do_not_fit(clip, dtype):
    clipped = clip(jt.array([0, 82, 255], dtype), jt.array(-46), jt.array(300))
    assert (clipped.dtype, clipped.tolist()) == (dtype, [0, 82, 255])


def test_uint64_keeps_its_upper_half_beside_a_signed_scalar():
    values = [3, 2**63 + 5]
    x = jt.array(np.array(values, "uint64"), "uint64")
    assert jt.maximum(x, jt.array(-46)).tolist() == values
    assert jt.minimum(x, jt.array(7)).tolist() == [3, 7]
    assert (x % jt.array(7)).tolist() == [value % 7 for value in values]


@pytest.mark.parametrize("compare", COMPARISONS)
def test_uint64_is_compared_exactly_with_signed_integers(compare):
    values = [3, 2**64 - 1]
    x = jt.array(np.array(values, "uint64"), "uint64")
    for other, number in [(-1, -1), (jt.array(3), 3), (jt.array([-1, -1]), -1)]:
        assert compare(x, other).tolist() == [compare(value, number) for value in values]
        assert compare(other, x).tolist() == [compare(number, value) for value in values]
