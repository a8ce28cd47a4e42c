"""Elements reversed, rotated, repeated or taken apart along axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from jtvm.errors import ArgumentError, DTypeError, ShapeError
from jtvm.graph import along, indexing, shapes
from jtvm.graph.autodiff import Gradients, composite
from jtvm.graph.elementwise import cast
from jtvm.graph.indexing import IndexMap, check_range, index_map
from jtvm.graph.node import Node
from jtvm.graph.sources import OP_CACHE_SIZE, literal
from jtvm.ir import expr
from jtvm.ir.dtypes import INTEGERS, Shape
from jtvm.ops.selection import value_now
from jtvm.ops.subscripts import getitem
from jtvm.var.arguments import (
    Ints,
    as_axis,
    checked_shape,
    distinct_axes,
    integer,
    integers,
    spread_integers,
)
from jtvm.var.handle import wrap
from jtvm.var.operands import Operand, as_node, as_number, as_var
from jtvm.var.promotion import index_dtype

if TYPE_CHECKING:
    from jtvm.var.variable import Var


@lru_cache(OP_CACHE_SIZE)
def _reversal(shape: Shape, dims: tuple[int, ...]) -> IndexMap:
    flipped = distinct_axes("flip", dims, shape)
    axes = enumerate(expr.axes_of(shape))
    return index_map(shape, shape, tuple(shape[n] - 1 - i if n in flipped else i for n, i in axes))


def flip(x: Operand, dim: Ints = 0, *more: int, dims: Ints | None = None) -> Var:
    """`x` in reverse order along one axis or several."""
    node = as_node(x)
    axes = spread_integers((dim if dims is None else dims, *more), "flip: the axes")
    return wrap(indexing.reindex(node, _reversal(node.shape, axes)))


@lru_cache(OP_CACHE_SIZE)
def _rotation(shape: Shape, axes: tuple[int, ...]) -> IndexMap:
    """The shifts are arguments, so that another shift compiles nothing."""
    indices = list(expr.axes_of(shape))
    for slot, n in enumerate(axes):
        indices[n] = (indices[n] + expr.argument(slot, 0, shape[n] - 1)) % shape[n]
    return index_map(shape, shape, tuple(indices))


Shifts = tuple[tuple[int, int], ...]


def _rolled(shifts: Shifts, x: Node) -> tuple[Node, tuple[Node, ...]]:
    mapping = _rotation(x.shape, tuple(axis for axis, _ in shifts))
    return indexing.reindex(x, mapping, args=tuple(-by % x.shape[axis] for axis, by in shifts)), ()


def _rolled_back(
    shifts: Shifts, dout: Node, kept: tuple[Node, ...], wanted: Sequence[bool]
) -> Gradients:
    return (_roll(tuple((axis, -by) for axis, by in shifts), dout),)


def _roll(shifts: Shifts, x: Node) -> Node:
    return composite(partial(_rolled, shifts), partial(_rolled_back, shifts), x)


def roll(x: Operand, shifts: Ints, dims: Ints | None = None) -> Var:
    """`x` shifted along `dims`, or else its first axes. What leaves one end enters the other."""
    node = as_node(x)
    amounts = integers(shifts, "roll: the shifts")
    axes = range(len(amounts)) if dims is None else integers(dims, "roll: the axes")
    if len(axes) != len(amounts):
        raise ArgumentError(f"roll: the shifts {list(amounts)} do not pair with axes {list(axes)}")
    totals: dict[int, int] = {}
    for dim, amount in zip(axes, amounts, strict=True):
        axis = as_axis("roll", dim, node.shape)
        totals[axis] = totals.get(axis, 0) + amount
    return wrap(_roll(tuple(item for item in totals.items() if node.shape[item[0]] > 1), node))


def _copies(name: str, x: Node, space: Shape, axes: tuple[int, ...], shape: Shape) -> Var:
    checked = checked_shape(name, shape)
    return wrap(shapes.reshape(shapes.broadcast(x, space, axes), checked))


def repeat(x: Operand, *shape: Ints) -> Var:
    """`x` tiled so many times along each axis. The counts line up with the last axes."""
    node = as_node(x)
    counts = spread_integers(shape, "repeat: the counts")
    if min(counts, default=0) < 0:
        raise ArgumentError(f"repeat: the counts {list(counts)} must not be negative")
    rank = max(len(counts), len(node.shape))
    pairs = list(zip(*((1,) * (rank - len(s)) + s for s in (counts, node.shape)), strict=True))
    space = tuple(size for pair in pairs for size in pair)
    return _copies(
        "repeat", node, space, tuple(range(0, 2 * rank, 2)), tuple(map(math.prod, pairs))
    )


def repeat_interleave(
    x: Operand, repeats: Operand, dim: int | None = None, *, output_size: int | None = None
) -> Var:
    """Each element along `dim`, or of the flattened `x`, `repeats` times in a row.

    A Var of counts is computed at the call, unless `output_size` gives its sum.
    """
    node = as_node(x)
    if dim is None:
        node = shapes.reshape(node, (math.prod(node.shape),))
    axis = as_axis("repeat_interleave", 0 if dim is None else dim, node.shape)
    before, extent, after = node.shape[:axis], node.shape[axis], node.shape[axis + 1 :]
    if as_number(repeats) is None:
        sources = _sources(as_var(repeats, x)._node, extent, output_size)
        shape = checked_shape("repeat_interleave", (*before, *sources[0].shape, *after))
        return wrap(indexing.reindex(node, _picking(shape, node.shape, axis), 0, sources))
    count = integer(repeats, "repeat_interleave: repeats")
    if count < 0 or output_size not in (None, extent * count):
        wanted = "" if output_size is None else f" to get {output_size}"
        raise ArgumentError(
            f"repeat_interleave: cannot take {extent} elements {count} times{wanted}"
        )
    space = (*before, extent, count, *after)
    return _copies("repeat_interleave", node, space, (axis + 1,), (*before, extent * count, *after))


@lru_cache(OP_CACHE_SIZE)
def _picking(domain: Shape, target: Shape, axis: int) -> IndexMap:
    axes = expr.axes_of(domain)
    return index_map(
        domain, target, (*axes[:axis], expr.lookup(0, [axes[axis]]), *axes[axis + 1 :])
    )


def _sources(given: Node, extent: int, output_size: int | None) -> tuple[Node, ...]:
    """For each copy, the position that it comes from; then the checks of the counts."""
    if given.dtype not in INTEGERS and given.shape != (0,):
        raise DTypeError(f"repeat_interleave: repeats must be integers, not {given.dtype}")
    if given.shape not in ((1,), (extent,)):
        raise ShapeError(
            f"repeat_interleave: repeats has the shape {list(given.shape)}, not [1] or [{extent}]"
        )
    counts = shapes.stretch(cast(given, "int64"), (extent,))
    checks: tuple[Node, ...] = ()
    if output_size is None:
        known = value_now(given)
        if (known < 0).any():
            raise ArgumentError(f"repeat_interleave: the count {known.min()} is negative")
        total = int(known.sum()) * (extent if known.size == 1 else 1)
    else:
        total = integer(output_size, "repeat_interleave: output_size")
        what = f"the counts of repeat_interleave, whose sum must be output_size, {total}"
        whole = shapes.reduce("add", counts, (0,), (1,))
        checks = check_range(counts, 0, total, what), check_range(whole, total, total, what)
    shape = checked_shape("repeat_interleave", (total,))
    # The source of a copy is the number of runs that have ended before it.
    ones, ends = literal(1, (extent,), index_dtype(extent)), along.scan("add", counts, 0)
    ended = indexing.reindex_reduce("add", ones, _picking((extent,), shape, 0), (ends,))
    return along.scan("add", ended, 0), *checks


def unbind(x: Operand, dim: int = 0) -> list[Var]:
    """The slices along an axis, each without it."""
    var = as_var(x)
    axis = as_axis("unbind", dim, var._node.shape)
    return [getitem(var, (*[slice(None)] * axis, n)) for n in range(var._node.shape[axis])]


def meshgrid(*tensors: Any, indexing: str = "ij") -> list[Var]:
    """Each vector repeated along the axes of the others. With `"xy"` the first two swap axes."""
    if indexing not in ("ij", "xy"):
        raise ArgumentError(f'meshgrid: indexing is "ij" or "xy", not {indexing!r}')
    is_listed = len(tensors) == 1 and isinstance(tensors[0], list | tuple)
    nodes = [as_node(tensor) for tensor in (tensors[0] if is_listed else tensors)]
    if not nodes or any(len(node.shape) != 1 for node in nodes):
        raise ShapeError(f"meshgrid takes vectors, not {[list(node.shape) for node in nodes]}")
    axes = list(range(len(nodes)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = checked_shape("meshgrid", tuple(nodes[n].shape[0] for n in axes))
    return [
        wrap(shapes.broadcast(node, shape, tuple(n for n in range(len(shape)) if n != axis)))
        for node, axis in zip(nodes, axes, strict=True)
    ]
