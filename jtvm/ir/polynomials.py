"""Polynomials with integer coefficients, over factors that each have a range."""

from __future__ import annotations

import math
from typing import Any, NamedTuple


class Factor(NamedTuple):
    """A symbol, whose `operands` is its number, or else `op` ("/" or "min") of two operands."""

    text: str
    low: int
    high: int
    typical: int
    op: str
    operands: Any


# The coefficient, never zero, of each sorted product of factors.
Terms = dict[tuple[Factor, ...], int]


def total(a: Terms, b: Terms) -> Terms:
    return {key: n for key in {**a, **b} if (n := a.get(key, 0) + b.get(key, 0))}


def product(a: Terms, b: Terms) -> Terms:
    result: Terms = {}
    for left, m in a.items():
        result = total(result, {tuple(sorted(left + right)): m * n for right, n in b.items()})
    return result


def span(terms: Terms) -> tuple[int, int]:
    """Bounds. Each factor is counted from its end nearer zero, which shows that n * n >= n."""
    shifted: Terms = {}
    for key, n in terms.items():
        part: Terms = {(): n}
        for factor in key:
            start, direction = (factor.high, -1) if factor.high <= 0 else (factor.low, 1)
            part = product(part, {(): start, (factor,): direction})
        shifted = total(shifted, part)
    start = shifted.pop((), 0)
    reaches = [n * math.prod(f.high - f.low for f in key) for key, n in shifted.items()]
    return start + sum(n for n in reaches if n < 0), start + sum(n for n in reaches if n > 0)


def divided(a: Terms, b: Terms) -> Terms:
    """The quotient of long division. What the leading term of `b` does not divide is left over."""
    leading = max(b, key=_rank)
    quotient: Terms = {}
    while a:
        key = max(a, key=_rank)
        rest = list(key)
        for factor in leading:
            if factor in rest:
                rest.remove(factor)
        if len(rest) + len(leading) == len(key) and a[key] % b[leading] == 0:
            step = {tuple(rest): a[key] // b[leading]}
            quotient = total(quotient, step)
            a = total(a, product(product(step, b), {(): -1}))
        else:
            a = total(a, {key: -a[key]})
    return quotient


def _rank(key: tuple[Factor, ...]) -> tuple[int, tuple[Factor, ...]]:
    return len(key), key
