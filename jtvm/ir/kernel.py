"""`Kernel`: one fused computation, as loops over scalar values in single-assignment form.

A kernel has kept loops and reduced loops. A `Fold` turns a value of all loops into one of the kept
loops, which later values may read again: softmax and the norms are one kernel each.
A scan or a sort has one reduced loop, its row, and stores only its `Prefix` or its `Order`.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jtvm.ir.dtypes import Number
from jtvm.ir.expr import TRUE, Atom, Expr, value_of
from jtvm.ir.layout import Layout

ASSIGN = "assign"


@dataclass(frozen=True, slots=True)
class Load:
    """An element of an operand, as `dtype`. Where `guard` is 0 it is zero, and nothing is read."""

    dtype: str
    operand: int
    offset: Expr
    guard: Expr = TRUE


@dataclass(frozen=True, slots=True)
class Literal:
    dtype: str
    value: Number


@dataclass(frozen=True, slots=True)
class Scalar:
    """A run-time argument."""

    dtype: str
    slot: int


@dataclass(frozen=True, slots=True)
class Position:
    """The value of an index expression."""

    dtype: str
    index: Expr


@dataclass(frozen=True, slots=True)
class Apply:
    """An elementwise operator on earlier values."""

    dtype: str
    op: str
    args: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Fold:
    """An earlier value, combined over the reduced loops."""

    dtype: str
    combine: str
    source: int


@dataclass(frozen=True, slots=True)
class Prefix:
    """An earlier value, combined over the row as far as `place`, which is the row's loop."""

    dtype: str
    combine: str
    source: int
    place: Expr

    @property
    def label(self) -> str:
        return f"scan.{self.combine}"


@dataclass(frozen=True, slots=True)
class Order:
    """Where in the row an earlier value has the element that a stable sort brings to `place`."""

    dtype: str
    descending: bool
    source: int
    place: Expr

    label = "argsort"


# The values that read their source at other points of the loops than their own.
_OF_A_ROW = (Fold, Prefix, Order)

Value = Load | Literal | Scalar | Position | Apply | Fold | Prefix | Order


@dataclass(frozen=True, slots=True)
class Store:
    """Writes a value. With `combine` it is a scatter, in the order of the reduced loops."""

    operand: int
    value: int
    offset: Expr
    guard: Expr = TRUE
    combine: str | None = None


@dataclass(frozen=True, slots=True)
class Operand:
    """A buffer. Offsets already follow `layout`; a kernel for all sizes has neither of the two."""

    dtype: str
    size: int | None = None
    layout: Layout | None = None


@dataclass(frozen=True, slots=True)
class Contraction:
    """The fold that sums `rows * columns`, and the loop that only `columns` depends on and that
    the result is contiguous along."""

    fold: int
    rows: int
    columns: int
    axis: int


def expressions_of(item: Value | Store) -> tuple[Expr, ...]:
    if isinstance(item, Load | Store):
        return item.offset, item.guard
    if isinstance(item, (Prefix, Order)):
        return (item.place,)
    return (item.index,) if isinstance(item, Position) else ()


def sources_of(item: Value | Store) -> list[int]:
    """The values that `item` reads, those in its index expressions included."""
    if isinstance(item, Apply):
        return list(item.args)
    if isinstance(item, _OF_A_ROW):
        return [item.source]
    read = [item.value] if isinstance(item, Store) else []
    for x in expressions_of(item):
        if "value(" in x.text:
            read += [atom.data[0] for atom in x.atoms() if atom.op == "value"]
    return read


def sources_of_all(items: Iterable[Value | Store]) -> list[int]:
    return [source for item in items for source in sources_of(item)]


def needed_by(values: Sequence[Value], roots: Iterable[int], through_folds: bool) -> list[int]:
    """The roots and all that they read, in order."""
    found = set(roots)
    stack = list(found)
    while stack:
        value = values[stack.pop()]
        if through_folds or not isinstance(value, _OF_A_ROW):
            fresh = set(sources_of(value)) - found
            found |= fresh
            stack += fresh
    return sorted(found)


def loads_of(values: Sequence[Value], roots: Iterable[int]) -> dict[int, Load]:
    """By their numbers, the loads that the roots need at their own point of the loops."""
    needed = needed_by(values, roots, through_folds=False)
    return {n: value for n in needed if isinstance(value := values[n], Load)}


@dataclass(frozen=True, slots=True)
class Renaming:
    """Moves values and stores to other value numbers, and through a change of index expressions."""

    values: Sequence[int] | Mapping[int, int] | None = None
    index: Callable[[Expr], Expr] | None = None

    def _number(self, number: int) -> int:
        return number if self.values is None else self.values[number]

    def _renumber(self, atom: Atom, _: tuple[Expr, ...]) -> Expr | None:
        return value_of(self._number(atom.data[0]), atom.data[1]) if atom.op == "value" else None

    def expression(self, x: Expr) -> Expr:
        if self.values is not None and "value(" in x.text:
            x = x.rewrite(self._renumber)
        return self.index(x) if self.index else x

    def value(self, value: Value) -> Value:
        match value:
            case Apply(dtype, op, args):
                return Apply(dtype, op, tuple(map(self._number, args)))
            case Load(dtype, operand, offset, guard):
                return Load(dtype, operand, self.expression(offset), self.expression(guard))
            case Fold(dtype, combine, source):
                return Fold(dtype, combine, self._number(source))
            case Position(dtype, index):
                return Position(dtype, self.expression(index))
            case Prefix() | Order():
                source, place = self._number(value.source), self.expression(value.place)
                return dataclasses.replace(value, source=source, place=place)
        return value

    def store(self, store: Store) -> Store:
        offset, guard = self.expression(store.offset), self.expression(store.guard)
        return Store(store.operand, self._number(store.value), offset, guard, store.combine)


@dataclass(frozen=True)
class Kernel:
    """Loop `n` runs to `extents[n]`, a constant, a size or an argument, and is axis `n`.

    An operand that is stored to may be the same memory as one that is loaded, if the two offsets
    are equal. A template must then load an element before it stores anything for that element.
    """

    extents: tuple[Expr, ...]
    reduced: tuple[int, ...]
    operands: tuple[Operand, ...]
    values: tuple[Value, ...]
    stores: tuple[Store, ...]
    arguments: int = 0
    contraction: Contraction | None = None

    @cached_property
    def kept(self) -> tuple[int, ...]:
        return tuple(n for n in range(len(self.extents)) if n not in self.reduced)

    @property
    def lengths(self) -> list[int]:
        """The extents as numbers or sizes, for a kernel in which none is an argument."""
        return [extent.const for extent in self.extents]

    @cached_property
    def folds(self) -> tuple[int, ...]:
        return tuple(n for n, value in enumerate(self.values) if isinstance(value, Fold))

    @cached_property
    def along_row(self) -> Prefix | Order | None:
        return next((value for value in self.values if isinstance(value, (Prefix, Order))), None)

    @property
    def is_scatter(self) -> bool:
        return any(store.combine for store in self.stores)

    @cached_property
    def value_axes(self) -> tuple[frozenset[int], ...]:
        """For each value, the loops that it changes along."""
        return tuple(axes_of_values(self.values, frozenset(self.kept)))

    @cached_property
    def value_passes(self) -> tuple[int, ...]:
        """For each value, how many passes over the reduced loops must end before it is known."""
        return tuple(passes_before(self.values))

    def axes_of(self, x: Expr) -> frozenset[int]:
        return x.axes.union(*(self.value_axes[n] for n in sources_of(Position("int64", x))))

    def stride(self, x: Expr, axis: int) -> int | None:
        """Like `Expr.stride`, for an expression that may read values."""
        through_values = any(axis in self.value_axes[n] for n in sources_of(Position("int64", x)))
        return None if through_values else x.stride(axis)

    def accesses(self) -> Iterator[Load | Store]:
        yield from (value for value in self.values if isinstance(value, Load))
        yield from self.stores

    def expressions(self) -> Iterator[Expr]:
        for items in (self.values, self.stores):
            for item in items:
                yield from expressions_of(item)

    def primitives(self) -> Iterator[str]:
        """The names of what it computes, for people to read."""
        for value in self.values:
            if isinstance(value, Apply | Fold):
                yield value.op if isinstance(value, Apply) else f"reduce.{value.combine}"
        if self.along_row:
            yield self.along_row.label
        yield from (f"scatter.{store.combine}" for store in self.stores if store.combine)

    def volume(self, axes: Iterable[int]) -> int:
        """The iterations of some loops, which must have constant extents."""
        extents = [self.extents[n] for n in axes]
        assert all(extent.is_const for extent in extents)
        return math.prod(extent.const for extent in extents)

    def with_sizes(self, change: Callable[[Any], Any]) -> Kernel:
        """With each size through `change`, which must leave other numbers and None alone."""
        return dataclasses.replace(
            self.with_indices(lambda x: x.with_sizes(change)),
            extents=tuple(extent.with_sizes(change) for extent in self.extents),
            operands=tuple(
                Operand(x.dtype, change(x.size), x.layout and x.layout.with_sizes(change))
                for x in self.operands
            ),
        )

    def with_indices(self, change: Callable[[Expr], Expr]) -> Kernel:
        renaming = Renaming(index=change)
        return dataclasses.replace(
            self,
            values=tuple(map(renaming.value, self.values)),
            stores=tuple(map(renaming.store, self.stores)),
        )

    def to_json(self) -> Any:
        return _encode(self)

    @staticmethod
    def from_json(encoded: Any) -> Kernel:
        kernel: Kernel = _decode(encoded)
        return kernel


def axes_of_values(values: Sequence[Value], kept: frozenset[int]) -> list[frozenset[int]]:
    found: list[frozenset[int]] = []
    for value in values:
        own = (x.axes for x in expressions_of(value))
        axes = frozenset().union(*own, *(found[n] for n in sources_of(value)))
        found.append(kept if isinstance(value, Fold) else axes)
    return found


def passes_before(values: Sequence[Value]) -> list[int]:
    passes: list[int] = []
    for value in values:
        latest = max((passes[n] for n in sources_of(value)), default=0)
        passes.append(latest + isinstance(value, Fold))
    return passes


def count_passes(values: Sequence[Value], inner_stores: Iterable[Store]) -> int:
    """How often the reduced loops run, for the folds and for the stores inside those loops."""
    before = passes_before(values)
    folds = [before[n] for n, value in enumerate(values) if isinstance(value, Fold)]
    return max([*folds, *(before[store.value] + 1 for store in inner_stores)], default=1)


_RECORDS: dict[str, Callable[..., Any]] = {
    kind.__name__: kind
    for kind in (Load, Literal, Scalar, Position, Apply, Fold, Store, Operand, Contraction)
}
_RECORDS |= {"Layout": Layout, "Kernel": Kernel, "Prefix": Prefix, "Order": Order}


def _encode(item: Any) -> Any:
    if isinstance(item, Expr):
        return {"Expr": item.to_json()}
    if isinstance(item, tuple):
        return [_encode(part) for part in item]
    if dataclasses.is_dataclass(item):
        fields = [_encode(getattr(item, field.name)) for field in dataclasses.fields(item)]
        return {type(item).__name__: fields}
    return item


def _decode(item: Any) -> Any:
    if isinstance(item, list):
        return tuple(map(_decode, item))
    if isinstance(item, dict):
        ((kind, fields),) = item.items()
        return Expr.from_json(fields) if kind == "Expr" else _RECORDS[kind](*map(_decode, fields))
    return item
