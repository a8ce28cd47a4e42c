"""Immutable sets of natural numbers, which share the parts that they have in common.

Each kernel of a chain has one ancestor more than the last. As plain bits, those sets would take
quadratic memory and time. As trees, each takes only the path to what is new in it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

# A power of two. A set of numbers below it is one integer, with a bit for each.
_LEAF_BITS = 1024
_UNIONS_KEPT = 1024


@dataclass(eq=False, slots=True)
class _Halves:
    """The numbers below `middle`, and the others less `middle`, of which there is at least one."""

    middle: int
    low: NumberSet
    high: NumberSet


NumberSet: TypeAlias = int | _Halves
EMPTY: NumberSet = 0


def only(number: int) -> NumberSet:
    if number < _LEAF_BITS:
        return 1 << number
    middle = 1 << number.bit_length() - 1
    return _Halves(middle, EMPTY, only(number - middle))


def contains(numbers: NumberSet, number: int) -> bool:
    while isinstance(numbers, _Halves):
        if number < numbers.middle:
            numbers = numbers.low
        else:
            number -= numbers.middle
            numbers = numbers.high
    return bool(numbers >> number & 1)


def union(a: NumberSet, b: NumberSet) -> NumberSet:
    """The very object `a`, if `b` adds nothing to it."""
    if a is b or not b:
        return a
    if isinstance(a, _Halves):
        if isinstance(b, _Halves) and a.middle < b.middle:
            return _extended(b, a)
        return _extended(a, b)
    if isinstance(b, _Halves):
        return _extended(b, a) if a else b
    both = a | b
    return a if both == a else b if both == b else both


# Chains that run side by side meet again and again, with the same parts but for the newest.
@lru_cache(_UNIONS_KEPT)
def _extended(tree: _Halves, other: NumberSet) -> _Halves:
    """The union with a set that is no taller."""
    if not isinstance(other, _Halves) or other.middle < tree.middle:
        other = _Halves(tree.middle, other, EMPTY)
    low, high = union(tree.low, other.low), union(tree.high, other.high)
    if low is tree.low and high is tree.high:
        return tree
    if low is other.low and high is other.high:
        return other
    return _Halves(tree.middle, low, high)
