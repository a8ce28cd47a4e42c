"""`erfinv(x) / x` is smooth in `w = -log(1 - x * x)`, so one Chebyshev series covers all of it."""

from __future__ import annotations

import math
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jtvm.ops.terms import Term, elementwise, with_slopes
from jtvm.var.handle import wrap
from jtvm.var.operands import Operand

if TYPE_CHECKING:
    from jtvm.var.variable import Var

# The series is in `1 / sqrt(w + _OFFSET)`, in which it needs far fewer terms than in `w`.
_OFFSET = 8.0
_DEGREES = {"float32": 13, "float64": 40}


class _Series(NamedTuple):
    middle: float
    radius: float
    coefficients: list[float]


@cache
def _series(dtype: str) -> _Series:
    """Fitted to the standard library's normal quantiles, up to the last float below 1."""
    from statistics import NormalDist

    def quotient(variable: float) -> float:
        w = variable**-2 - _OFFSET
        x = math.sqrt(-math.expm1(-w))
        y = -NormalDist().inv_cdf(math.exp(-w) / (1 + x) / 2) / math.sqrt(2)
        # A step of Newton's restores the digits that a small `x` loses on the way to a tail.
        if x < 0.5:
            y -= (math.erf(y) - x) * math.exp(y * y) * math.sqrt(math.pi) / 2
        return y / x

    low, high = (_OFFSET - math.log(np.finfo(dtype).eps)) ** -0.5, _OFFSET**-0.5
    middle, radius, degree = (high + low) / 2, (high - low) / 2, _DEGREES[dtype]
    points = np.polynomial.chebyshev.chebpts1(4 * degree)
    values = np.array([quotient(middle + radius * point) for point in points])
    basis = np.polynomial.chebyshev.chebvander(points, degree)
    coefficients = np.zeros(degree + 1)
    # The second round fits the rounding errors of the first.
    for _ in range(2):
        coefficients += np.linalg.lstsq(basis, values - basis @ coefficients)[0]
    return _Series(middle, radius, coefficients.tolist())


def _slope(x: Term) -> Term:
    y = _erfinv(x)
    return (y * y).of("exp") * (math.sqrt(math.pi) / 2)


@with_slopes(_slope)
def _erfinv(x: Term) -> Term:
    middle, radius, coefficients = _series(x.node.dtype)
    variable = 1 / (_OFFSET - ((1 - x) * (1 + x)).of("log")).of("sqrt")
    position = (variable - middle) * (1 / radius)
    # Clenshaw's recurrence.
    twice = position + position
    last, before = Term(x.beside(coefficients[-1])), Term(x.beside(0))
    for coefficient in coefficients[-2:0:-1]:
        last, before = twice * last + (coefficient - before), last
    quotient = position * last + (coefficients[0] - before)
    return x * quotient.unless(abs(x).equals(1), math.inf)


_built = elementwise(_erfinv)


def erfinv(x: Operand) -> Var:
    """The inverse of `erf`. It is infinite at -1 and 1, and NaN beyond."""
    return wrap(_built(x))
