"""Writes out short loops of a kernel as plain values. It needs no TVM.

With their indices as constants, guards and divisions simplify, and equal loads become one.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from jtvm.ir import expr
from jtvm.ir.dtypes import FLOATS, identity_of, is_plain_zero, register_type
from jtvm.ir.expr import FALSE, Expr
from jtvm.ir.kernel import (
    Apply,
    Fold,
    Kernel,
    Literal,
    Load,
    Position,
    Renaming,
    Store,
    Value,
    sources_of,
)

# `a * b + c`, rounded once or twice. Only an unrolled kernel has it.
MULTIPLY_ADD = "multiply_add"

# What stands for the variable of each loop.
Place = tuple[Expr, ...]


class Unrolled(NamedTuple):
    """A kernel without folds. Its stores come in `groups`, and its values in a good order."""

    kernel: Kernel
    groups: list[list[Store]]


def unrolled(kernel: Kernel, steps: Mapping[int, Sequence[Expr]], together: int) -> Unrolled:
    """Each loop of `steps` takes those indices, and folds combine just these.

    Kept loop `together` gives the results of a group, whose folds advance side by side.
    """
    whole = expr.axes_of(kernel.lengths)

    def places(start: Place, axes: Sequence[int]) -> Iterator[Place]:
        for indices in itertools.product(*(steps[n] for n in axes)):
            chosen = dict(zip(axes, indices, strict=True))
            yield tuple(chosen.get(n, index) for n, index in enumerate(start))

    kept = [n for n in steps if n in kernel.kept]
    folded = [n for n in steps if n in kernel.reduced]
    writer, groups = _Writer(kernel), []
    for corner in places(whole, [n for n in kept if n != together]):
        results = list(places(corner, [n for n in kept if n == together]))
        for n in kernel.folds:
            writer.fold(n, {result: list(places(result, folded)) for result in results})
        groups.append([writer.store(s, result) for result in results for s in kernel.stores])
    stores = tuple(itertools.chain.from_iterable(groups))
    return Unrolled(dataclasses.replace(kernel, values=tuple(writer.values), stores=stores), groups)


class _Writer:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self.values: list[Value] = []
        self._numbers: dict[Value, int] = {}
        self._done: dict[tuple[int, Place], int] = {}

    def _add(self, value: Value) -> int:
        number = self._numbers.setdefault(value, len(self.values))
        if number == len(self.values):
            self.values.append(value)
        return number

    def _key(self, n: int, place: Place) -> tuple[int, Place]:
        return n, tuple(place[axis] for axis in sorted(self._kernel.value_axes[n]))

    def _renaming(self, item: Value | Store, place: Place) -> Renaming:
        sources = {n: self._value(n, place) for n in sources_of(item)}
        return Renaming(sources, lambda x: x.substitute(place))

    def store(self, store: Store, place: Place) -> Store:
        return self._renaming(store, place).store(store)

    def _value(self, n: int, place: Place) -> int:
        key = self._key(n, place)
        if key not in self._done:
            value = self._kernel.values[n]
            value = self._renaming(value, place).value(value)
            chosen = self._sure_choice(value)
            self._done[key] = self._add(value) if chosen is None else chosen
        return self._done[key]

    def _sure_choice(self, value: Value) -> int | None:
        """The operand that a select on an index always equals."""
        if not isinstance(value, Apply) or value.op != "select":
            return None
        condition, first, second = value.args
        test = self.values[condition]
        if not isinstance(test, Position):
            return None
        if test.index.is_const:
            return first if test.index.const else second
        is_needless = self._is_zero(second) and self._is_zero(first, unless=test.index)
        return first if is_needless else None

    def _is_zero(self, n: int, unless: Expr = FALSE) -> bool:
        """Whether the value is a plain zero wherever a condition fails."""
        match self.values[n]:
            case Literal(_, number):
                return is_plain_zero(number)
            case Load(guard=guard):
                return guard == FALSE or {*expr.conjuncts(unless)} <= {*expr.conjuncts(guard)}
            case Apply(_, "select", (_, first, second)):
                return self._is_zero(first, unless) and self._is_zero(second, unless)
        return False

    def _as(self, dtype: str, n: int) -> int:
        return n if self.values[n].dtype == dtype else self._add(Apply(dtype, "cast", (n,)))

    def fold(self, n: int, terms: Mapping[Place, Sequence[Place]]) -> None:
        """Write fold `n` for several results, from the places of the terms of each."""
        fold = self._kernel.values[n]
        assert isinstance(fold, Fold)
        dtype = register_type(fold.dtype)
        totals = [self._add(Literal(dtype, identity_of(fold.combine, dtype)))] * len(terms)
        for places in zip(*terms.values(), strict=True):
            totals = [
                self._combined(fold.combine, total, self._value(fold.source, place))
                for total, place in zip(totals, places, strict=True)
            ]
        for result, total in zip(terms, totals, strict=True):
            self._done[self._key(n, result)] = self._as(fold.dtype, total)

    def _combined(self, combine: str, total: int, n: int) -> int:
        dtype, term = self.values[total].dtype, self.values[n]
        if combine == "add" and self._is_zero(n):
            return total
        if combine == "add" and isinstance(term, Apply) and term.op == "multiply":
            # A stride leaves some taps of a gradient without weights.
            factors = (self.values[factor] for factor in term.args)
            if any(isinstance(factor, Load) and factor.guard == FALSE for factor in factors):
                return total
            if term.dtype == dtype and dtype in FLOATS:
                return self._add(Apply(dtype, MULTIPLY_ADD, (*term.args, total)))
        return self._add(Apply(dtype, combine, (total, self._as(dtype, n))))
