"""Index expressions: integer-linear sums of atoms, simplified and bounded as they are built.

An atom is a variable, which carries its own range, or a non-linear function of expressions.
A condition is an expression that is 0 or 1. Two expressions are equal if their texts are.
Any of their integers may be a `Size`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any

from jtvm.ir import sizes
from jtvm.ir.sizes import greatest, is_unbounded, least, surely_at_most

Bound = int | float
UNBOUNDED = (-math.inf, math.inf)

# Planning a deep network builds the same few expressions for layer after layer.
_CACHE_SIZE = 1 << 14


def _unless_wrapping(low: Bound, high: Bound, is_exact: bool = False) -> tuple[Bound, Bound]:
    """Arithmetic that may leave 64 bits may give anything, so that no guard on it is dropped."""
    fits = sizes.smallest(low) > -(2**62) and sizes.largest(high) < 2**62
    return (low, high) if is_exact or fits else UNBOUNDED


class Atom:
    """`op` applied to `args`. Variables have no args, and say which they are in `data`."""

    __slots__ = ("args", "axes", "data", "high", "low", "op", "text")

    def __init__(
        self, op: str, args: tuple[Expr, ...], data: tuple[Any, ...], bounds: tuple[Bound, Bound]
    ) -> None:
        self.op = op
        self.args = args
        self.data = data
        self.low, self.high = bounds
        self.text: str = f"{op}({','.join([*map(repr, data), *(arg.text for arg in args)])})"
        self.axes: frozenset[int] = (
            frozenset(data[:1]) if op == "axis" else frozenset().union(*(a.axes for a in args))
        )

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.text == other.text

    def __repr__(self) -> str:
        return self.text


class Expr:
    """`const` plus the sum of `coefficient * atom` over `terms`, between `low` and `high`."""

    __slots__ = ("axes", "const", "high", "low", "terms", "text")

    def __init__(self, terms: Mapping[Atom, int], const: int = 0) -> None:
        self.terms = {atom: terms[atom] for atom in sorted(terms, key=repr) if terms[atom]}
        self.const = const
        self.low: Bound = const
        self.high: Bound = const
        self.axes: frozenset[int] = frozenset()
        words = []
        for atom, factor in self.terms.items():
            self.low += factor * (atom.low if factor > 0 else atom.high)
            self.high += factor * (atom.high if factor > 0 else atom.low)
            self.axes |= atom.axes
            words.append(atom.text if factor == 1 else f"{factor}*{atom.text}")
        if self.atom is None:
            self.low, self.high = _unless_wrapping(self.low, self.high, self.is_const)
        if const or not words:
            words.append(str(const))
        self.text: str = "+".join(words)

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.text == other.text

    def __repr__(self) -> str:
        return self.text

    def __add__(self, other: Expr | int) -> Expr:
        if not isinstance(other, Expr):
            return Expr(self.terms, self.const + other) if other else self
        return weighted_sum([(self, 1), (other, 1)])

    __radd__ = __add__

    def __neg__(self) -> Expr:
        return self * -1

    def __sub__(self, other: Expr | int) -> Expr:
        return self + -other

    def __rsub__(self, other: int) -> Expr:
        return -self + other

    def __mul__(self, other: Expr | int) -> Expr:
        if isinstance(other, Expr):
            return _multiply(self, other)
        if other == 1:
            return self
        return Expr({atom: n * other for atom, n in self.terms.items()}, self.const * other)

    __rmul__ = __mul__

    def __floordiv__(self, divisor: int) -> Expr:
        return _floor_divide(self, divisor)

    def __mod__(self, divisor: int) -> Expr:
        return _modulo(self, divisor)

    @property
    def is_const(self) -> bool:
        return not self.terms

    @property
    def atom(self) -> Atom | None:
        """The atom, if the expression is nothing else."""
        if len(self.terms) == 1 and not self.const:
            ((atom, factor),) = self.terms.items()
            return atom if factor == 1 else None
        return None

    def atoms(self) -> Iterator[Atom]:
        """Every atom, nested ones included."""
        for atom in self.terms:
            yield atom
            for arg in atom.args:
                yield from arg.atoms()

    def stride(self, axis_number: int) -> int | None:
        """What one step along the axis adds, or None if that is not a constant."""
        step = 0
        for atom, factor in self.terms.items():
            if axis_number in atom.axes:
                if atom.op != "axis":
                    return None
                step = factor
        return step

    def rewrite(self, replace: Callable[[Atom, tuple[Expr, ...]], Expr | None]) -> Expr:
        """Rebuild from the leaves up. `replace` gets an atom and its new args; None keeps it."""
        parts = []
        for atom, factor in self.terms.items():
            args = tuple(arg.rewrite(replace) for arg in atom.args)
            new = replace(atom, args)
            if new is None:
                new = Expr({atom: 1}) if args == atom.args else call(atom.op, args, atom.data)
            parts.append((new, factor))
        return weighted_sum(parts, self.const) if parts else self

    def substitute(self, axes: Sequence[Expr]) -> Expr:
        """Put `axes[n]` in the place of axis `n`."""
        return _substituted(self, tuple(axes)) if self.axes else self

    def with_sizes(self, change: Callable[[Any], Any]) -> Expr:
        """Rebuild with each size through `change`, which must leave other numbers alone."""
        if sizes.MARK not in self.text:
            return self
        parts = []
        for atom, factor in self.terms.items():
            args = tuple(arg.with_sizes(change) for arg in atom.args)
            parts.append((call(atom.op, args, tuple(map(change, atom.data))), change(factor)))
        return weighted_sum(parts, change(self.const))

    def to_json(self) -> list[Any]:
        encode = sizes.to_json
        terms = [
            [encode(n), atom.op, [arg.to_json() for arg in atom.args], [*map(encode, atom.data)]]
            for atom, n in self.terms.items()
        ]
        return [encode(self.const), *terms]

    @staticmethod
    def from_json(encoded: Sequence[Any]) -> Expr:
        decode = sizes.from_json
        parts = [
            (call(op, tuple(map(Expr.from_json, args)), tuple(map(decode, data))), decode(factor))
            for factor, op, args, data in encoded[1:]
        ]
        return weighted_sum(parts, decode(encoded[0]))


@lru_cache(_CACHE_SIZE)
def _substituted(x: Expr, axes: tuple[Expr, ...]) -> Expr:
    return x.rewrite(lambda atom, _: axes[atom.data[0]] if atom.op == "axis" else None)


def const(value: int) -> Expr:
    return Expr({}, value)


ZERO = FALSE = const(0)
TRUE = const(1)


def _atom(op: str, args: tuple[Expr, ...], data: tuple[Any, ...], low: Any, high: Any) -> Expr:
    return const(low) if low == high else Expr({Atom(op, args, data, (low, high)): 1})


@lru_cache(_CACHE_SIZE)
def axis(number: int, extent: int | None) -> Expr:
    """The variable of loop `number`. An extent of None is known only at run time."""
    high = math.inf if extent is None else max(extent - 1, 0)
    return _atom("axis", (), (number, extent), 0, high)


def axes_of(shape: Sequence[int], first: int = 0) -> tuple[Expr, ...]:
    return tuple(axis(first + n, extent) for n, extent in enumerate(shape))


def argument(slot: int, low: int, high: int) -> Expr:
    """An integer that is given at run time, and is promised to be in `low..high`."""
    return _atom("arg", (), (slot, low, high), low, high)


def lookup(extra: int, indices: Sequence[Expr], is_float: bool = False) -> Expr:
    """An element of an operator's extra input."""
    return _atom("lookup", tuple(indices), (extra, is_float), *UNBOUNDED)


def value_of(number: int, is_float: bool = False) -> Expr:
    """A value of the kernel that the expression is part of."""
    return _atom("value", (), (number, is_float), *UNBOUNDED)


def weighted_sum(parts: Iterable[tuple[Expr, int]], constant: int = 0) -> Expr:
    terms: dict[Atom, int] = {}
    for part, weight in parts:
        constant += part.const * weight
        for atom, factor in part.terms.items():
            terms[atom] = terms.get(atom, 0) + factor * weight
    return _join_digits(Expr(terms, constant))


def _join_digits(total: Expr) -> Expr:
    """`x // c * c + x % c` is `x`: undo what a reshape took apart."""
    if len(total.terms) < 2:
        return total
    for low_digit, factor in total.terms.items():
        if low_digit.op != "mod":
            continue
        (whole,), (base,) = low_digit.args, low_digit.data
        for high_digit, high_factor in total.terms.items():
            if high_factor != factor * base or high_digit.op not in ("div", "mod"):
                continue
            if (whole // base).atom == high_digit:
                joined = whole
            elif high_digit.op == "mod" and high_digit.args[0] == whole // base:
                joined = whole % (base * high_digit.data[0])
            else:
                continue
            rest = Expr({**total.terms, low_digit: 0, high_digit: 0}, total.const)
            return weighted_sum([(rest, 1), (joined, factor)])
    return total


def _split_multiples(x: Expr, divisor: int) -> tuple[Expr, Expr]:
    """`(q, r)` with `x == q * divisor + r`, where `r` keeps the terms that do not divide."""
    whole = {atom: n // divisor for atom, n in x.terms.items() if n % divisor == 0}
    rest = {atom: n for atom, n in x.terms.items() if n % divisor}
    return Expr(whole, x.const // divisor), Expr(rest, x.const % divisor)


def _quotient_bounds(x: Expr, divisor: int) -> tuple[Any, Any]:
    low, high = (b if is_unbounded(b) else b // divisor for b in (x.low, x.high))
    return low, high


def _split_low_digit(x: Expr, divisor: int) -> tuple[int, Expr, Expr] | None:
    """`(base, high, low)` with `x == high * base + low`, `0 <= low < base` and `base | divisor`."""
    bases = dict.fromkeys(sizes.common_divisor(n, divisor) for n in x.terms.values())
    for base in sorted((n for n in bases if n != 1), key=sizes.typical, reverse=True):
        high, low = _split_multiples(x, base)
        carry, highest_carry = _quotient_bounds(low, base)
        if carry == highest_carry:
            return base, high + carry, low - carry * base
    return None


@lru_cache(_CACHE_SIZE)
def _floor_divide(x: Expr, divisor: int) -> Expr:
    whole, rest = _split_multiples(x, divisor)
    low, high = _quotient_bounds(rest, divisor)
    if low == high:
        return whole + const(low)
    if digits := _split_low_digit(rest, divisor):
        return whole + digits[1] // (divisor // digits[0])
    inner = rest.atom
    if inner and inner.op in ("div", "mod"):
        base: int = inner.data[0]
        if inner.op == "div":
            return whole + inner.args[0] // (base * divisor)
        if base % divisor == 0:
            return whole + inner.args[0] // divisor % (base // divisor)
    return whole + _atom("div", (rest,), (divisor,), low, high)


@lru_cache(_CACHE_SIZE)
def _modulo(x: Expr, divisor: int) -> Expr:
    _, rest = _split_multiples(x, divisor)
    low, high = _quotient_bounds(rest, divisor)
    if low == high:
        return rest - const(low * divisor)
    if digits := _split_low_digit(rest, divisor):
        base, high_digit, low_digit = digits
        return high_digit % (divisor // base) * base + low_digit
    inner = rest.atom
    if inner and inner.op == "mod" and inner.data[0] % divisor == 0:
        return inner.args[0] % divisor
    return _atom("mod", (rest,), (divisor,), 0, divisor - 1)


def _multiply(a: Expr, b: Expr) -> Expr:
    if a.is_const or b.is_const:
        return b * a.const if a.is_const else a * b.const
    corners = [x * y if x and y else 0 for x in (a.low, a.high) for y in (b.low, b.high)]
    bounds = _unless_wrapping(reduce(least, corners), reduce(greatest, corners))
    return _atom("mul", tuple(sorted((a, b), key=repr)), (), *bounds)


def truncated_divide(a: Expr, b: Expr) -> Expr:
    """C's division, except that dividing by zero gives zero."""
    if not b.is_const:
        largest = greatest(-a.low, a.high)
        return _atom("truncdiv", (a, b), (), -largest, largest)
    if b.const <= 0:
        return -truncated_divide(a, -b) if b.const else ZERO
    return select(non_negative(a), a // b.const, -(-a // b.const))


def truncated_modulo(a: Expr, b: Expr) -> Expr:
    """C's remainder, except that dividing by zero gives zero."""
    if not b.is_const:
        return select(equal(b, ZERO), ZERO, a - truncated_divide(a, b) * b)
    divisor = abs(b.const)
    return select(non_negative(a), a % divisor, -(-a % divisor)) if divisor else ZERO


def minimum(a: Expr, b: Expr) -> Expr:
    gap = b - a
    if surely_at_most(0, gap.low):
        return a
    if surely_at_most(gap.high, 0):
        return b
    return _atom("min", (a, b), (), least(a.low, b.low), least(a.high, b.high))


def maximum(a: Expr, b: Expr) -> Expr:
    return -minimum(-a, -b)


def select(condition: Expr, a: Expr, b: Expr) -> Expr:
    if condition.is_const or a == b:
        return a if condition.const else b
    return _atom("select", (condition, a, b), (), least(a.low, b.low), greatest(a.high, b.high))


def non_negative(x: Expr) -> Expr:
    always, ever = sizes.smallest(x.low) >= 0, sizes.largest(x.high) >= 0
    return _atom("ge0", (x,), (), int(always), int(ever))


def less(a: Expr, b: Expr | int) -> Expr:
    return non_negative(b - a - 1)


def equal(a: Expr, b: Expr) -> Expr:
    gap = a - b
    ever = sizes.smallest(gap.low) <= 0 <= sizes.largest(gap.high)
    return _atom("eq0", (gap,), (), int(gap.low == gap.high == 0), int(ever))


def negation(condition: Expr) -> Expr:
    atom = condition.atom
    return less(atom.args[0], 0) if atom and atom.op == "ge0" else equal(condition, ZERO)


def conjuncts(condition: Expr) -> tuple[Expr, ...]:
    """The conditions that must all hold for `condition` to hold."""
    atom = condition.atom
    if atom and atom.op == "and":
        return atom.args
    return () if condition == TRUE else (condition,)


def all_of(conditions: Iterable[Expr]) -> Expr:
    parts = {part for condition in conditions for part in conjuncts(condition)}
    if FALSE in parts:
        return FALSE
    if len(parts) < 2:
        return parts.pop() if parts else TRUE
    return _atom("and", tuple(sorted(parts, key=repr)), (), 0, 1)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return negation(all_of(map(negation, conditions)))


def inside(indices: Sequence[Expr], shape: Sequence[int]) -> Expr:
    """Whether `indices` name an element of a tensor of `shape`."""
    if 0 in shape:
        return FALSE
    lower = [non_negative(index) for index in indices]
    return all_of(lower + [less(index, n) for index, n in zip(indices, shape, strict=True)])


def flatten(indices: Sequence[Expr], shape: Sequence[int]) -> Expr:
    """The row-major position of an element."""
    return weighted_sum((index, math.prod(shape[n + 1 :])) for n, index in enumerate(indices))


def position_among(axes: Sequence[int], extents: Sequence[int]) -> Expr:
    """The row-major position in some loops, in the order given. `extents` has those of all."""
    return flatten([axis(n, extents[n]) for n in axes], [extents[n] for n in axes])


def unflatten(position: Expr, shape: Sequence[int]) -> tuple[Expr, ...]:
    """The indices of the element at a row-major position, which must exist."""
    indices = []
    for extent in reversed(shape[1:]):
        indices.append(position % max(extent, 1))
        position = position // max(extent, 1)
    return (position, *reversed(indices)) if shape else ()


# Float arithmetic occurs in users' index strings only. Such an atom is never part of a sum.
FLOAT_COMPARISONS = frozenset({"fless", "fless_equal", "fequal"})
FLOAT_OPS = frozenset({"float", "tofloat", "fadd", "fsub", "fmul", "fdiv", "fmin", "fmax"})

_BUILDERS: dict[str, Callable[..., Expr]] = {
    "axis": axis,
    "arg": argument,
    "value": value_of,
    "div": _floor_divide,
    "mod": _modulo,
    "mul": _multiply,
    "truncdiv": truncated_divide,
    "min": minimum,
    "select": select,
    "ge0": non_negative,
    "eq0": lambda x: equal(x, ZERO),
    "and": lambda *parts: all_of(parts),
}


def call(op: str, args: tuple[Expr, ...], data: tuple[Any, ...] = ()) -> Expr:
    """The simplified expression for an atom with these parts."""
    if op in _BUILDERS:
        return _BUILDERS[op](*args, *data)
    return _atom(op, args, data, *((0, 1) if op in FLOAT_COMPARISONS else UNBOUNDED))
