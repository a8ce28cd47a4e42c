"""A kernel under construction, over the plan's buffers and arguments."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from jtvm.ir import expr
from jtvm.ir.expr import Expr
from jtvm.ir.kernel import (
    Contraction,
    Load,
    Order,
    Prefix,
    Renaming,
    Store,
    Value,
    count_passes,
    expressions_of,
)
from jtvm.ir.sizes import typical

_MOST_LOOPS = 24


class Nest:
    """Like a `Kernel`, but an operand is a buffer of the plan. Equal values are one value."""

    def __init__(self, extents: Sequence[int], reduced: Iterable[int]) -> None:
        self.extents = list(extents)
        self.reduced = frozenset(reduced)
        self.values: list[Value] = []
        self.stores: list[Store] = []
        self.contraction: Contraction | None = None
        # Whether a library is expected to compute its sum.
        self.is_call = False
        self._numbers: dict[Value, int] = {}

    def add(self, value: Value) -> int:
        number = self._numbers.setdefault(value, len(self.values))
        if number == len(self.values):
            self.values.append(value)
        return number

    def replace(self, number: int, value: Value) -> None:
        """The new value must not be there yet, and must read no other."""
        del self._numbers[self.values[number]]
        self.values[number], self._numbers[value] = value, number

    @property
    def kept(self) -> list[int]:
        return [n for n in range(len(self.extents)) if n not in self.reduced]

    @property
    def is_along_row(self) -> bool:
        """Whether it is a scan or a sort, which nothing joins, so that its last value tells."""
        return isinstance(self.values[-1], (Prefix, Order))

    def volume(self, axes: Iterable[int]) -> int:
        return math.prod(self.extents[n] for n in axes)

    def estimate(self, axes: Iterable[int]) -> int:
        """The volume, or its typical value if it is known only at run time."""
        volume: int = typical(self.volume(axes))
        return volume

    def passes(self) -> int:
        """How often the reduced loops run."""
        inner = (s for s in self.stores if not self.reduced.isdisjoint(s.offset.axes))
        return count_passes(self.values, inner)

    def loads(self) -> list[Load]:
        return [value for value in self.values if isinstance(value, Load)]

    def expressions(self) -> set[Expr]:
        return {
            x
            for items in (self.values, self.stores)
            for item in items
            for x in expressions_of(item)
        }

    def refined(self, loops: Refinement) -> Nest:
        """A copy on the finer loops."""
        nest = Nest(loops.extents, (n for old in self.reduced for n in loops.axes[old].axes))
        numbers: list[int] = []
        renaming = Renaming(numbers, loops.apply)
        for value in self.values:
            numbers.append(nest.add(renaming.value(value)))
        nest.stores, nest.is_call = list(map(renaming.store, self.stores)), self.is_call
        if old := self.contraction:
            fold, rows, columns = (numbers[n] for n in (old.fold, old.rows, old.columns))
            nest.contraction = Contraction(fold, rows, columns, max(loops.axes[old.axis].axes))
        return nest


class Refinement:
    """Loops without those of one step, and split wherever an expression divides them evenly.

    After a reshape an index is `i // 8` or `i % 8`. Splitting `i` in two makes both linear again.
    The order of the loops, and so the row-major position of each point, stays as it was.
    """

    def __init__(self, extents: Sequence[int], expressions: Iterable[Expr]) -> None:
        self.extents = [extent for extent in extents if extent != 1]
        remaining = iter(expr.axes_of(self.extents))
        # The old loops, as expressions of the new.
        self.axes = [expr.ZERO if extent == 1 else next(remaining) for extent in extents]
        self.is_identity = len(self.extents) == len(extents)
        curved = [self.apply(x) for x in expressions if "div(" in x.text or "mod(" in x.text]
        while len(self.extents) < _MOST_LOOPS and (split := self._next_split(curved)):
            axis, inner = split
            self.extents[axis : axis + 1] = [self.extents[axis] // inner, inner]
            new = list(expr.axes_of(self.extents))
            new[axis : axis + 2] = [new[axis] * inner + new[axis + 1]]
            self.axes = [x.substitute(new) for x in self.axes]
            curved = [x.substitute(new) for x in curved]
            self.is_identity = False

    def apply(self, x: Expr) -> Expr:
        return x if self.is_identity else x.substitute(self.axes)

    def _next_split(self, expressions: list[Expr]) -> tuple[int, int] | None:
        divisions = sorted(
            (atom for x in expressions for atom in x.atoms() if atom.op in ("div", "mod")), key=repr
        )
        for division in divisions:
            divisor = division.data[0]
            for atom, factor in division.args[0].terms.items():
                if atom.op == "axis" and factor > 0 and divisor % factor == 0:
                    inner, extent = divisor // factor, atom.data[1]
                    if inner not in (1, extent) and extent % inner == 0:
                        return atom.data[0], inner
        return None
