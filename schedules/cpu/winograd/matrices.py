"""Toom-Cook's matrices, with which a short correlation is a product of values at some points.

With `n` points, `y = results @ ((filters @ g) * (windows @ d))` is `y[i] = sum(d[i + k] * g[k])`,
for any lengths of `y` and `g` that add up to `n + 1`.
"""

from __future__ import annotations

import math
from fractions import Fraction

Matrix = list[list[float]]

# Beside infinity. Points near 1 in size keep the rounding error at half that of 1 and 2.
_POINTS = {
    4: [Fraction(n) for n in (0, 1, -1)],
    6: [Fraction(n, 8) for n in (0, 5, -5, 12, -12)],
}


def _polynomial(roots: list[Fraction], length: int) -> list[float]:
    coefficients = [Fraction(1)]
    for root in roots:
        pairs = zip([Fraction(0), *coefficients], [*coefficients, Fraction(0)], strict=True)
        coefficients = [lower - root * same for lower, same in pairs]
    return [*map(float, coefficients), *[0.0] * (length - len(coefficients))]


def windows(n: int) -> Matrix:
    points = _POINTS[n]
    others = [[other for other in points if other != point] for point in points]
    return [_polynomial(roots, n) for roots in (*others, points)]


def filters(n: int, length: int) -> Matrix:
    points = _POINTS[n]
    scales = [math.prod(point - other for other in points if other != point) for point in points]
    rows = [[float(p**k / s) for k in range(length)] for p, s in zip(points, scales, strict=True)]
    return [*rows, [float(k == length - 1) for k in range(length)]]


def results(n: int, length: int) -> Matrix:
    return [[*(float(p**i) for p in _POINTS[n]), float(i == length - 1)] for i in range(length)]
