"""exp, log, tanh, sigmoid, erf and pow as formulas that vectorise, within 4 ulp of the truth.

No plain product feeds a sum, so that nothing is left for LLVM to fuse in one kernel and not in
another. NaN passes through the clamps and the polynomials, so most formulas need not test for it.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from jtvm.schedules import coefficients
from jtvm.schedules.numbers import (
    Share,
    intrinsic,
    like,
    multiply_add,
    negative,
    number,
    polynomial,
    rounded,
)
from jtvm.schedules.tir import PrimExpr, cast, dtype_of, tirx

_LN2 = math.log(2)
# ln 2 is their sum. The first is short, so that its multiples are exact even without fusing.
_LN2_PARTS = {
    "float32": (0.693145751953125, 1.4286068203094173e-06),
    "float64": (0.6931471805598903, 5.497923018708371e-14),
}
# From here on tanh and erf round to 1, and sigmoid does at twice the former.
_TANH_LIMIT = 20.0
_ERF_LIMIT = {"float32": 4.0, "float64": 6.0}
# Multiplying by 2 to this power makes every denormal normal.
_HEADROOM = 64


@dataclass(frozen=True)
class _Format:
    """How a float is laid out in the unsigned integer `word`."""

    word: str
    struct_code: str
    fraction_bits: int
    bias: int

    @property
    def first_without_fraction(self) -> float:
        """From here to its double, a float is a whole number, held in its lowest bits."""
        return 2.0**self.fraction_bits

    def bits_of(self, value: float) -> int:
        return int.from_bytes(struct.pack(f"<{self.struct_code}", value), "little")


_FORMATS = {"float32": _Format("uint32", "f", 23, 127), "float64": _Format("uint64", "d", 52, 1023)}


def _polynomial(table: Mapping[str, Sequence[float]], x: PrimExpr) -> PrimExpr:
    return polynomial(table[dtype_of(x)], x)


def _square(x: PrimExpr, share: Share) -> PrimExpr:
    return share(tirx.Mul(x, x))


def _at_most(x: PrimExpr, limit: float) -> PrimExpr:
    return tirx.Select(tirx.GT(x, like(limit, x)), like(limit, x), x)


def _clamp(x: PrimExpr, low: float, high: float, share: Share) -> PrimExpr:
    # LLVM makes one instruction of each select, if each tests the value that it passes on.
    raised = tirx.Select(tirx.LT(x, like(low, x)), like(low, x), x)
    return share(_at_most(share(raised), high))


def _split(
    x: PrimExpr, step_parts: Sequence[float], share: Share, headroom: int = 0
) -> tuple[PrimExpr, PrimExpr]:
    """2^(n + headroom) and x - n step, for the multiple n of the step that is nearest to x.

    The power is exactly zero for the n just below the normal range, and wrong beyond that.
    """
    form = _FORMATS[dtype_of(x)]
    # Adding this rounds to a whole number, and leaves the power's exponent in the lowest bits.
    shifter = form.first_without_fraction + form.bias + headroom
    shifted = share(multiply_add(x, like(1 / sum(step_parts), x), like(shifter, x)))
    steps, rest = tirx.Add(shifted, like(-shifter, x)), x
    for part in step_parts:
        rest = multiply_add(steps, like(-part, x), rest)
    bits = tirx.LShift(tirx.reinterpret(form.word, shifted), number(form.fraction_bits, form.word))
    return tirx.reinterpret(dtype_of(x), bits), share(rest)


def _exp(x: PrimExpr, share: Share) -> PrimExpr:
    """exp(r) 2^n 2^n, where the last product alone overflows or rounds to a denormal.

    At the lower clamp the power is zero, so a masked score never meets the slow path of underflow.
    """
    bias = _FORMATS[dtype_of(x)].bias
    x = _clamp(x, -bias * 2 * _LN2, (bias + 2) * _LN2, share)
    power, rest = _split(x, [2 * part for part in _LN2_PARTS[dtype_of(x)]], share)
    # The fence keeps the two powers from being multiplied first.
    return tirx.Mul(rounded(tirx.Mul(_polynomial(coefficients.EXP, rest), power)), power)


def _sigmoid(x: PrimExpr, share: Share) -> PrimExpr:
    """e / (e + 1) for e = 2^n (c + r) / (c - r) and c = r / tanh(r / 2), as a single fraction.

    Both of its sides are scaled up, so that only the division can make a denormal.
    """
    bias = _FORMATS[dtype_of(x)].bias
    x = _clamp(x, -(bias + _HEADROOM) * _LN2, 2 * _TANH_LIMIT, share)
    power, rest = _split(x, _LN2_PARTS[dtype_of(x)], share, _HEADROOM)
    even = share(_polynomial(coefficients.SIGMOID, _square(rest, share)))
    above = share(rounded(tirx.Mul(tirx.Add(even, rest), power)))
    return tirx.Div(above, multiply_add(tirx.Sub(even, rest), like(2.0**_HEADROOM, x), above))


def _tanh(x: PrimExpr, share: Share) -> PrimExpr:
    """The addition formula, with tanh(n ln 2 / 2) = (2^n - 1) / (2^n + 1)."""
    x = _clamp(x, -_TANH_LIMIT, _TANH_LIMIT, share)
    # One part is enough: tanh flattens faster than the error of n steps grows.
    power, rest = _split(x, [_LN2 / 2], share)
    near = share(tirx.Mul(rest, _polynomial(coefficients.TANH, _square(rest, share))))
    plus_one = tirx.Add(power, like(1, x))
    # For n = 0 this is -0, the only zero whose addition keeps the sign of a zero.
    minus_one = negative(share(tirx.Sub(like(1, x), power)))
    return tirx.Div(
        multiply_add(plus_one, near, minus_one), multiply_add(minus_one, near, plus_one)
    )


def _log(x: PrimExpr, share: Share) -> PrimExpr:
    """n ln 2 + log(m) for x = 2^n m, with m between sqrt(1/2) and sqrt(2)."""
    dtype, form = dtype_of(x), _FORMATS[dtype_of(x)]
    is_denormal = tirx.LT(x, like(2.0 ** (1 - form.bias), x))
    normal = tirx.Select(is_denormal, tirx.Mul(x, like(2.0**_HEADROOM, x)), x)

    # The sum carries into the exponent from sqrt(2) on. It wraps only for a NaN, and is not used.
    lowest = form.bits_of(math.sqrt(0.5))
    carry = number(form.bits_of(1) - lowest, form.word)
    bits = share(tirx.Add(tirx.reinterpret(form.word, normal), carry))
    fraction = tirx.BitwiseAnd(bits, like(2**form.fraction_bits - 1, bits))
    mantissa = tirx.reinterpret(dtype, tirx.Add(fraction, like(lowest, bits)))

    # Through the bits of a float, since AVX2 cannot convert a vector of 64-bit integers.
    field = tirx.RShift(bits, like(form.fraction_bits, bits))
    shifted = tirx.BitwiseOr(field, like(form.bits_of(form.first_without_fraction), bits))
    shifter = form.first_without_fraction + form.bias
    offset = tirx.Select(is_denormal, like(-shifter - _HEADROOM, x), like(-shifter, x))
    exponent = tirx.Add(tirx.reinterpret(dtype, shifted), offset)

    ratio = share(tirx.Div(tirx.Add(mantissa, like(-1, x)), tirx.Add(mantissa, like(1, x))))
    series = _polynomial(coefficients.LOG, _square(ratio, share))
    result = multiply_add(ratio, series, rounded(tirx.Mul(exponent, like(_LN2, x))))
    result = tirx.Select(tirx.LT(x, like(math.inf, x)), result, x)
    outside = tirx.Select(tirx.EQ(x, like(0, x)), like(-math.inf, x), like(math.nan, x))
    return tirx.Select(tirx.LE(x, like(0, x)), outside, result)


def _erf(x: PrimExpr, share: Share) -> PrimExpr:
    """The eighth root of 1 - erf is tame enough for a polynomial, which saves an exponential."""
    size = share(_at_most(intrinsic("fabs", x), _ERF_LIMIT[dtype_of(x)]))
    centre = multiply_add(size, _polynomial(coefficients.ERF_CENTRE, _square(size, share)), size)
    root = share(_polynomial(coefficients.ERF_TAIL, size))
    fourth_power = _square(_square(root, share), share)
    tail = multiply_add(negative(fourth_power), fourth_power, like(1, x))
    return intrinsic("copysign", tirx.Select(tirx.LT(size, like(1, x)), centre, tail), x)


def _is_whole(x: PrimExpr) -> PrimExpr:
    return tirx.EQ(intrinsic("rint", x), x)


def float32_power(base: PrimExpr, exponent: PrimExpr, share: Share) -> PrimExpr:
    """exp(exponent log |base|) in float64, with the special cases of C's `pow`."""
    zero, one, size = like(0, base), like(1, base), share(intrinsic("fabs", base))
    logarithm = _log(share(cast(size, "float64")), share)
    product = share(tirx.Mul(cast(exponent, "float64"), logarithm))
    is_one = tirx.BitwiseOr(tirx.EQ(size, one), tirx.EQ(exponent, zero))
    result = share(tirx.Select(is_one, one, cast(_exp(product, share), "float32")))

    is_whole = share(_is_whole(exponent))
    is_even = _is_whole(share(tirx.Mul(exponent, like(0.5, base))))
    is_odd = tirx.BitwiseAnd(is_whole, tirx.BitwiseNot(is_even))
    signed = tirx.Select(is_odd, intrinsic("copysign", result, base), result)
    is_negative = tirx.BitwiseAnd(tirx.LT(base, zero), tirx.LT(size, like(math.inf, base)))
    is_complex = tirx.BitwiseAnd(is_negative, tirx.BitwiseNot(is_whole))
    return tirx.Select(is_complex, like(math.nan, base), signed)


FUNCTIONS: dict[str, Callable[[PrimExpr, Share], PrimExpr]] = {
    "exp": _exp,
    "log": _log,
    "tanh": _tanh,
    "sigmoid": _sigmoid,
    "erf": _erf,
}
