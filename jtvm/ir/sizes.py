"""Integers that are known only at run time: polynomials of symbols, each of which has a range.

A `Size` goes wherever the compiler has an extent, a stride or an offset. Its arithmetic is exact,
and it answers only what holds over the whole of the ranges:

- `==` is true for the same polynomial. So `!=` and `bool` mean "perhaps", never "surely".
- `<` and its kin raise `UndecidedError` unless they, or their opposites, can be proven.
- It is no `int` at run time, so that nothing can take one of its values for it by accident.

A choice that affects only speed asks for the `typical` value.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from jtvm.ir.polynomials import Factor, Terms, divided, product, span, total

# In the text of every size, and of every expression that has one.
MARK = "$"

_cached = functools.lru_cache(1 << 14)


class UndecidedError(Exception):
    """The answer depends on the values of symbols."""


class Size:
    """Never a constant: those are plain integers."""

    __slots__ = ("high", "low", "terms", "text", "typical")

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items()))
        self.low, self.high = span(terms)
        self.typical = sum(n * math.prod(f.typical for f in key) for key, n in terms.items())
        words = ("*".join([str(n), *(f.text for f in key)]) for key, n in self.terms.items())
        self.text = f"[{'+'.join(word.removeprefix('1*') for word in words)}]"

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.text == other.text

    def __repr__(self) -> str:
        return self.text

    def __add__(self, other: Any) -> Any:
        if isinstance(other, int | Size):
            return _sum(self, other)
        return other if is_unbounded(other) else NotImplemented

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, int | Size):
            return _product(self, other)
        if is_unbounded(other):
            return other if self >= 0 else -other
        return NotImplemented

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        return _quotient(self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return _quotient(other, self)

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __ge__(self, other: Any) -> bool:
        return _is_non_negative(self - other)

    def __le__(self, other: Any) -> bool:
        return _is_non_negative(other - self)

    def __gt__(self, other: Any) -> bool:
        return not self <= other

    def __lt__(self, other: Any) -> bool:
        return not self >= other


def symbol(number: int, low: int, high: int, usual: int) -> Any:
    """Unknown number `number`, which is promised to be in `low..high`."""
    return _of_factor(Factor(f"{MARK}{number}:{low}:{usual}:{high}", low, high, usual, "", number))


def is_unbounded(x: Any) -> bool:
    return isinstance(x, float) and math.isinf(x)


def typical(x: Any) -> Any:
    return x.typical if isinstance(x, Size) else x


def smallest(x: Any) -> Any:
    return x.low if isinstance(x, Size) else x


def largest(x: Any) -> Any:
    return x.high if isinstance(x, Size) else x


def surely_at_most(a: Any, b: Any) -> bool:
    if isinstance(a, Size) or isinstance(b, Size):
        return bool(smallest(b - a) >= 0)
    return bool(a <= b)


def least(a: Any, b: Any) -> Any:
    if surely_at_most(a, b):
        return a
    if surely_at_most(b, a):
        return b
    low, high, usual = (min(end(a), end(b)) for end in (smallest, largest, typical))
    return _of_factor(Factor(f"min{{{a},{b}}}", low, high, usual, "min", (a, b)))


def greatest(a: Any, b: Any) -> Any:
    return -least(-a, -b)


def common_divisor(a: Any, b: Any) -> Any:
    """A positive number that divides both `a` and the positive `b`: for integers, the greatest."""
    if not (isinstance(a, Size) or isinstance(b, Size)):
        return math.gcd(a, b)
    if smallest(a) > 0 and b % a == 0:
        return a
    terms = [*_terms(a).items(), *_terms(b).items()]
    shared = {f for f in terms[0][0] if f.low > 0 and all(f in key for key, _ in terms)}
    return _of_terms({tuple(sorted(shared)): math.gcd(*(n for _, n in terms))})


def replaced(x: Any, value_of: Callable[[Factor], Any]) -> Any:
    """`x` with an integer or a size in the place of each symbol."""
    if not isinstance(x, Size):
        return x
    result = 0
    for key, term in x.terms.items():
        for factor in key:
            if factor.op:
                a, b = factor.operands
                a, b = replaced(a, value_of), replaced(b, value_of)
                term *= least(a, b) if factor.op == "min" else a // b
            else:
                term *= value_of(factor)
        result += term
    return result


def to_json(x: Any) -> Any:
    if not isinstance(x, Size):
        return x

    def encoded(f: Factor) -> list[Any]:
        return [f.op, *map(to_json, f.operands)] if f.op else [f.operands, f.low, f.high, f.typical]

    return {"Size": [[n, *map(encoded, key)] for key, n in x.terms.items()]}


def from_json(encoded: Any) -> Any:
    if not isinstance(encoded, dict):
        return encoded

    def factor(parts: list[Any]) -> Any:
        if isinstance(parts[0], int):
            return symbol(*parts)
        a, b = map(from_json, parts[1:])
        return least(a, b) if parts[0] == "min" else a // b

    return sum(n * math.prod(map(factor, key)) for n, *key in encoded["Size"])


def _terms(x: int | Size) -> Terms:
    return x.terms if isinstance(x, Size) else {(): x} if x else {}


def _of_terms(terms: Terms) -> Any:
    return Size(terms) if any(terms) else terms.get((), 0)


def _of_factor(factor: Factor) -> Any:
    return factor.low if factor.low == factor.high else Size({(factor,): 1})


def _is_non_negative(x: Any) -> bool:
    if smallest(x) < 0 <= largest(x):
        raise UndecidedError(f"the sign of {x} is not known")
    return bool(smallest(x) >= 0)


@_cached
def _sum(a: Size, b: int | Size) -> Any:
    return _of_terms(total(a.terms, _terms(b)))


@_cached
def _product(a: Size, b: int | Size) -> Any:
    return _of_terms(product(a.terms, _terms(b)))


@_cached
def _quotient(a: int | Size, b: int | Size) -> Any:
    if not isinstance(a, int | Size) or not isinstance(b, int | Size) or smallest(b) < 1:
        raise UndecidedError(f"cannot divide {a} by {b}")
    whole = _of_terms(divided(_terms(a), _terms(b)))
    rest = a - whole * b
    carry = typical(rest) // typical(b)
    if surely_at_most(carry * b, rest) and surely_at_most(rest + 1, (carry + 1) * b):
        return whole + carry
    ends = [x(rest) // y(b) for x in (smallest, largest) for y in (smallest, largest)]
    return whole + _of_factor(
        Factor(f"{{{rest}/{b}}}", min(ends), max(ends), carry, "/", (rest, b))
    )
