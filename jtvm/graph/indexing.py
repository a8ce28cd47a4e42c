"""Reindex and scatter, each the gradient of the other, with concat and the index check."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from jtvm.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph.node import ALL_INPUTS, Node, Op, Tape, apply
from jtvm.graph.shapes import check_combiner, reduce, stretch, without
from jtvm.graph.sources import OP_CACHE_SIZE, index, literal
from jtvm.ir import expr, sizes
from jtvm.ir.dtypes import INTEGERS, Number, Shape, identity_of
from jtvm.ir.expr import Expr
from jtvm.ir.kernel import ASSIGN as ASSIGN
from jtvm.ir.parse import Read
from jtvm.log import user_line


@dataclass(frozen=True, eq=False, slots=True)
class IndexMap:
    """For each position of `domain` where `valid` holds, a position of `target`.

    The expressions are over the axes of `domain`, the node's arguments and its extras.
    """

    domain: Shape
    target: Shape
    indices: tuple[Expr, ...]
    valid: Expr


@lru_cache(OP_CACHE_SIZE)
def index_map(
    domain: Shape, target: Shape, indices: tuple[Expr, ...], allowed: Expr = expr.TRUE
) -> IndexMap:
    """The map that is valid where `allowed` holds and the indices are inside `target`."""
    if len(indices) != len(target):
        raise ShapeError(f"{len(indices)} indices cannot index the shape {list(target)}")
    return IndexMap(domain, target, indices, expr.all_of([allowed, in_bounds(indices, target)]))


def in_bounds(indices: tuple[Expr, ...], target: Shape) -> Expr:
    """`expr.inside`, without building the conditions that plainly hold, as most do."""
    doubtful = [
        (index, extent)
        for index, extent in zip(indices, target, strict=True)
        if sizes.smallest(index.low) < 0 or sizes.largest(index.high) >= sizes.smallest(extent)
    ]
    return expr.inside(*zip(*doubtful, strict=True)) if doubtful else expr.TRUE


@dataclass(frozen=True, eq=False, slots=True)
class Reindex(Op):
    """Gather: `y[i] = x[map(i)]`, or `fill` where the map is not valid. Inputs: x, extras."""

    map: IndexMap
    fill: Number

    is_view = True
    saves = slice(1, None)

    def gradient(self, tape: Tape, dout: Node, position: int) -> Node | None:
        return None if position else reindex_reduce("add", dout, self.map, tape.saved, tape.args)


@lru_cache(OP_CACHE_SIZE)
def _reindex_op(mapping: IndexMap, fill: Number, _spelling: str) -> Reindex:
    return Reindex(mapping, fill)


def reindex(
    x: Node,
    mapping: IndexMap,
    fill: Number = 0,
    extras: tuple[Node, ...] = (),
    args: tuple[int, ...] = (),
) -> Node:
    """`x`, of shape `mapping.target`, gathered into `mapping.domain`. `fill` fits its dtype."""
    if x.shape != mapping.target:
        raise ShapeError(f"reindex: the map reads {list(mapping.target)}, not {list(x.shape)}")
    # Equality cannot tell -0.0 from 0.0, and finds no NaN equal to another.
    op = _reindex_op(mapping, fill if fill == fill else _NAN, repr(fill))
    return apply(op, (x, *extras), mapping.domain, x.dtype, args)


_NAN = float("nan")


@lru_cache(OP_CACHE_SIZE)
def _permutation(source: Shape, order: tuple[int, ...]) -> IndexMap:
    if sorted(order) != list(range(len(source))):
        raise ShapeError(f"{list(order)} is not an order of the axes of shape {list(source)}")
    shape = tuple(source[n] for n in order)
    axes = expr.axes_of(shape)
    return index_map(shape, source, tuple(axes[order.index(n)] for n in range(len(source))))


def permute(x: Node, order: tuple[int, ...]) -> Node:
    return reindex(x, _permutation(x.shape, order))


@lru_cache(OP_CACHE_SIZE)
def band(whole: Shape, axis: int, start: int, length: int) -> IndexMap:
    """The map from a piece to its place in `whole`: `length` positions along one axis."""
    piece = (*whole[:axis], length, *whole[axis + 1 :])
    axes = expr.axes_of(piece)
    return index_map(piece, whole, (*axes[:axis], axes[axis] + start, *axes[axis + 1 :]))


@dataclass(frozen=True, eq=False, slots=True)
class Scatter(Op):
    """A copy of the base with each value folded into `map(i)`. Inputs: base, values, extras.

    With `ASSIGN` the last value in row-major order wins.
    """

    combine: str
    map: IndexMap
    saves: slice = field()

    @property
    def label(self) -> str:
        return f"reindex_reduce.{self.combine}"

    def gradient(self, tape: Tape, dout: Node, position: int) -> Node | None:
        if position > 1:
            return None
        if self.combine in ("maximum", "minimum"):
            return self._winner_gradient(tape, dout, position)
        if self.combine not in ("add", ASSIGN):
            return Op.gradient(self, tape, dout, position)
        if position == 1:
            return reindex(dout, self.map, 0, tape.saved, tape.args)
        if self.combine == "add":
            return dout
        zeros = literal(0, self.map.domain, dout.dtype)
        return scatter(ASSIGN, dout, zeros, self.map, tape.saved, tape.args)

    def _winner_gradient(self, tape: Tape, dout: Node, position: int) -> Node:
        """The values that equal the result share its gradient."""
        base, values, extras = tape.saved[0], tape.saved[1], tape.saved[2:]
        best = scatter(self.combine, base, values, self.map, extras, tape.args)
        base_won = ew.binary("equal", base, best)
        won = ew.binary("equal", values, reindex(best, self.map, 0, extras, tape.args))
        base_count, counts = ew.cast(base_won, "int32"), ew.cast(won, "int32")
        ties = scatter("add", base_count, counts, self.map, extras, tape.args)
        share = ew.div(
            dout, ew.cast(ew.binary("maximum", ties, literal(1, ties.shape, "int32")), dout.dtype)
        )
        if position == 0:
            return ew.masked(base_won, share)
        return ew.masked(won, reindex(share, self.map, 0, extras, tape.args))


@lru_cache(OP_CACHE_SIZE)
def _scatter_op(combine: str, mapping: IndexMap, dtype: str) -> Scatter:
    if combine != ASSIGN:
        check_combiner(combine, dtype)
    return Scatter(combine, mapping, slice(2, None) if combine in ("add", ASSIGN) else ALL_INPUTS)


def scatter(
    combine: str,
    base: Node,
    values: Node,
    mapping: IndexMap,
    extras: tuple[Node, ...] = (),
    args: tuple[int, ...] = (),
) -> Node:
    """`values`, of shape `mapping.domain`, folded into `base`, of shape `mapping.target`."""
    if (values.shape, base.shape) != (mapping.domain, mapping.target):
        raise ShapeError(
            f"scatter: the map takes {list(mapping.domain)} into {list(mapping.target)}, "
            f"not {list(values.shape)} into {list(base.shape)}"
        )
    if base.dtype != values.dtype:
        raise DTypeError(f"cannot scatter {values.dtype} into {base.dtype}")
    op = _scatter_op(combine, mapping, base.dtype)
    return apply(op, (base, values, *extras), base.shape, base.dtype, args)


def reindex_reduce(
    combine: str,
    values: Node,
    mapping: IndexMap,
    extras: tuple[Node, ...] = (),
    args: tuple[int, ...] = (),
) -> Node:
    """A scatter into a tensor that holds the identity of `combine`."""
    base = literal(identity_of(combine, values.dtype), mapping.target, values.dtype)
    return scatter(combine, base, values, mapping, extras, args)


@dataclass(frozen=True, eq=False, slots=True)
class Concat(Op):
    """The inputs side by side. `places` has the map of each into the result."""

    axis: int
    shape: Shape
    places: tuple[IndexMap, ...]

    def gradient(self, tape: Tape, dout: Node, position: int) -> Node:
        return reindex(dout, self.places[position])


@lru_cache(OP_CACHE_SIZE)
def _concat_op(axis: int, shapes: tuple[Shape, ...]) -> Concat:
    if len({(len(shape), without(shape, (axis,))) for shape in shapes}) != 1:
        listed = ", ".join(str(list(shape)) for shape in shapes)
        raise ShapeError(f"concat: the shapes {listed} differ in more than axis {axis}")
    starts = [0, *itertools.accumulate(shape[axis] for shape in shapes)]
    whole = (*shapes[0][:axis], starts[-1], *shapes[0][axis + 1 :])
    places = (band(whole, axis, a, b - a) for a, b in itertools.pairwise(starts))
    return Concat(axis, whole, tuple(places))


def concat(pieces: Sequence[Node], axis: int) -> Node:
    """One or more nodes of one dtype, joined along an axis that is not negative."""
    if len({piece.dtype for piece in pieces}) != 1:
        raise DTypeError(f"concat: the dtypes {[piece.dtype for piece in pieces]} differ")
    op = _concat_op(axis, tuple(piece.shape for piece in pieces))
    return apply(op, tuple(pieces), op.shape, pieces[0].dtype)


@dataclass(frozen=True, eq=False, slots=True)
class Check(Op):
    """The input unchanged, or an error if it leaves `low..high`. Its argument is the user's line.

    Memory safety does not rest on it: reindex and scatter guard their own accesses.
    """

    low: int
    high: int
    what: str
    # Otherwise `what` is the whole message, of an error in an argument's values.
    is_of_indices: bool = True

    def verify(self, lowest: int, highest: int, line: str) -> None:
        if lowest < self.low or highest > self.high:
            if not self.is_of_indices:
                raise ArgumentError(f"{self.what} (at {line})")
            bad = lowest if lowest < self.low else highest
            raise IndexingError(f"index {bad} is out of range for {self.what} (at {line})")


_check_op = lru_cache(OP_CACHE_SIZE)(Check)
_LARGEST_EARLY_CHECK = 1 << 16


def check_range(indices: Node, low: int, high: int, what: str) -> Node:
    """`indices`, which must all be in `low..high`. `what` ends "is out of range for ..."."""
    if indices.dtype not in INTEGERS:
        raise IndexingError(f"indices for {what} must be integers, not {indices.dtype}")
    op, line = _check_op(low, high, what), user_line()
    buffer = indices.buffer
    # Reading a GPU's memory would wait for all that is queued there.
    if buffer is not None and not buffer.gpu and 0 < buffer.size <= _LARGEST_EARLY_CHECK:
        known = buffer.to_numpy(indices.shape)
        op.verify(int(known.min()), int(known.max()), line)
    return Node(op, (indices,), indices.shape, indices.dtype, (line,))


def required(result: Node, holds: Node, problem: str) -> Node:
    """`result`, of integers, or the error `problem` when it is computed, unless all of `holds`."""
    every_axis = tuple(range(len(holds.shape)))
    failed = reduce("logical_or", ew.unary("logical_not", holds), every_axis, (1,))
    op = _check_op(0, 0, problem, False)
    zero = Node(op, (ew.cast(failed, result.dtype),), (1,), result.dtype, (user_line(),))
    return ew.add(result, stretch(zero, result.shape))


def check_reads(reads: Sequence[Read], domain: Shape, extras: tuple[Node, ...]) -> list[Node]:
    """A check for each index into an extra that may be out of range.

    Append them to the operator's extras: it then cannot be computed without them.
    """
    checks = []
    for read in reads:
        shape = extras[read.extra].shape
        for n, (position, size) in enumerate(zip(read.indices, shape, strict=True)):
            if position.low >= 0 and position.high < size:
                continue
            taken = expr.select(read.reached, position, expr.ZERO)
            spanned = tuple(e if a in taken.axes or not e else 1 for a, e in enumerate(domain))
            what = f"axis {n} of @e{read.extra}, of shape {list(shape)}"
            checks.append(check_range(index(taken, spanned, "int64", extras), 0, size - 1, what))
    return checks
