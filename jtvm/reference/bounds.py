"""The values that a right kernel may give, where rounding leaves it a choice.

Most operators have one right result. Sums and the transcendental functions have a range, which
later operators carry along, so that a kernel is held to what its own arithmetic allows.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jtvm.ir.dtypes import FLOATS, HALVES, NUMPY, value_range
from jtvm.reference.functions import Array, elementwise, narrowed, widened

# A kernel may be 4 ulp off, and so may NumPy.
_ULPS = 16
_APPROXIMATED = frozenset(
    {"exp", "log", "tanh", "sigmoid", "erf", "pow", "sin", "cos", "tan"}
    | {"asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"}
)
_ORDERINGS = frozenset({"less", "less_equal", "greater", "greater_equal"})
# For an operator that turns or jumps where an operand is zero: which operand.
_TURNING_AT_ZERO = {"cosh": 0, "pow": 0, "divide": 1}
_JUMPING = frozenset({"mod", "floor_divide"})


class Bounds(NamedTuple):
    """Half floats are held as float32. Unless the two are one array, a NaN stands for any value."""

    low: Array
    high: Array

    @property
    def is_exact(self) -> bool:
        return self.low is self.high

    @property
    def ends(self) -> Sequence[Array]:
        return self[:1] if self.is_exact else self

    def doubt(self) -> Array:
        """Where there is more than one right value."""
        return np.asarray(False if self.is_exact else self.low != self.high)

    def allow(self, values: Array) -> Array:
        inside = (self.low <= values) & (values <= self.high)
        if values.dtype.kind != "f":
            return np.asarray(inside)
        is_nan = np.isnan(self.low) | np.isnan(self.high)
        return np.asarray(inside | (is_nan & np.isnan(values) if self.is_exact else is_nan))

    def unless(self, is_unknown: Array) -> Bounds:
        """With any value allowed at those elements."""
        if not is_unknown.any():
            return self
        dtype = self.low.dtype
        widest = (np.nan, np.nan) if dtype.kind == "f" else value_range(dtype.name)
        pairs = zip(widest, self, strict=True)
        return Bounds(*(np.where(is_unknown, dtype.type(end), own) for end, own in pairs))

    def rounded(self, dtype: str) -> Bounds:
        ends = [widened(narrowed(end, dtype)) for end in self.ends]
        return Bounds(ends[0], ends[-1])


def exactly(values: Array) -> Bounds:
    values = widened(values)
    return Bounds(values, values)


def applied(name: str, operands: Sequence[Bounds], dtype: str) -> Bounds:
    """An elementwise operator."""
    if name in _APPROXIMATED and dtype in FLOATS:
        low, high = _applied(name, operands, "float32" if dtype in HALVES else dtype)
        return Bounds(low - _error_of(low), high + _error_of(high)).rounded(dtype)
    return _applied(name, operands, dtype)


def _error_of(x: Array) -> Array:
    limits = np.finfo(x.dtype)
    return np.asarray(np.minimum(np.abs(x), limits.max) * (_ULPS * limits.eps) + limits.tiny)


def _applied(name: str, operands: Sequence[Bounds], dtype: str) -> Bounds:
    first = operands[0]
    if name == "copy":
        return first
    if all(x.is_exact for x in operands):
        return exactly(elementwise(name, [x.low for x in operands], dtype))
    if name == "select":
        return _selected(*operands)
    if name == "abs":
        return _applied("maximum", [first, _applied("negative", operands, dtype)], dtype)
    if name == "cast" and dtype == "bool":
        return _applied("not_equal", [first, exactly(np.zeros((), first.low.dtype))], dtype)
    if name == "not_equal":
        return _applied("logical_not", [_applied("equal", operands, dtype)], dtype)
    if name == "equal":
        sides = [_applied(side, operands, dtype) for side in ("less_equal", "greater_equal")]
        return _applied("logical_and", sides, dtype)
    result = _at_corners(name, operands, dtype)
    if name in ("sin", "cos"):
        # No arc of either is further from its chord.
        bulge = np.square(first.high - first.low) / 8
        return Bounds(result.low - bulge, result.high + bulge)
    return result.unless(_may_leave_corners(name, operands, result, dtype))


def _at_corners(name: str, operands: Sequence[Bounds], dtype: str) -> Bounds:
    corners = itertools.product(*(x.ends for x in operands))
    results = [widened(elementwise(name, list(corner), dtype)) for corner in corners]
    return Bounds(functools.reduce(np.minimum, results), functools.reduce(np.maximum, results))


def _may_leave_corners(name: str, operands: Sequence[Bounds], result: Bounds, dtype: str) -> Array:
    first = operands[0]
    if name in _ORDERINGS:
        return _any([np.isnan(end) for x in operands if not x.is_exact for end in x])
    if name in ("maximum", "minimum") or dtype == "bool":
        return np.asarray(False)
    if name == "cast" and dtype not in FLOATS:
        is_narrow = first.high.astype("float64") - first.low < 1
        return np.asarray(result.doubt() | ~is_narrow)
    if dtype not in FLOATS or name in _JUMPING:
        return _any([x.doubt() for x in operands])
    if name == "tan":
        return np.asarray((first.high - first.low > 1) | (np.tan(first.low) > np.tan(first.high)))
    if name in _TURNING_AT_ZERO:
        x = operands[_TURNING_AT_ZERO[name]]
        return np.asarray((x.low <= 0) & (x.high >= 0) & x.doubt())
    # Between the two infinities lies zero times either.
    return np.asarray(np.isneginf(result.low) & np.isposinf(result.high))


def _any(masks: Sequence[Array]) -> Array:
    return np.asarray(functools.reduce(np.logical_or, masks))


def _selected(condition: Bounds, a: Bounds, b: Bounds) -> Bounds:
    lows = [np.where(holds, a.low, b.low) for holds in condition.ends]
    highs = [np.where(holds, a.high, b.high) for holds in condition.ends]
    return Bounds(functools.reduce(np.minimum, lows), functools.reduce(np.maximum, highs))


def from_word(word: int, dtype: str) -> Bounds:
    """A kernel's scalar argument, which for a float is the bits of a float64."""
    number = np.array([word], NUMPY["int64"])
    return exactly(narrowed(number.view("float64") if dtype in FLOATS else number, dtype))
