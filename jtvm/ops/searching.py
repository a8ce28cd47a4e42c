"""Looking values up among sorted ones: `searchsorted` and `isin`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from jtvm.errors import ArgumentError, ShapeError
from jtvm.graph import along, shapes
from jtvm.graph import elementwise as ew
from jtvm.graph.macros import macro
from jtvm.graph.node import Node
from jtvm.graph.sources import literal, literal_like
from jtvm.ir.dtypes import FLOATS, ITEMSIZE
from jtvm.ops.gathering import gather
from jtvm.ops.ordering import picked
from jtvm.var.handle import Handle, wrap
from jtvm.var.operands import Operand, array_node
from jtvm.var.promotion import common_dtype, index_dtype

if TYPE_CHECKING:
    from jtvm.var.variable import Var

# Comparing a value with this many others, side by side, is faster than a search's jumps.
_MOST_COMPARED = 16


def searchsorted(
    sorted: Operand,
    values: Operand,
    right: bool = False,
    *,
    side: str | None = None,
    sorter: Operand | None = None,
    out_int32: bool = True,
) -> Var:
    """Where in the last axis of `sorted` each value belongs: before its equals, unless `right`.

    `sorted` is one row, or has a row for each of `values`. NaN is the largest value. As with all
    indices, the result is int32 unless the row is too long for that.
    """
    if side not in (None, "left", "right") or (right and side == "left"):
        raise ArgumentError(f'searchsorted: side is "left" or "right", and not {side!r} here')
    if sorter is not None:
        sorted = gather(sorted, -1, sorter)
    rows, wanted = _comparable(sorted, values)
    is_right = bool(right) or side == "right"
    if len(rows.shape) == 1:
        return wrap(shapes.reshape(insertion_points(rows, _flat(wanted), is_right), wanted.shape))
    if rows.shape[:-1] != wanted.shape[:-1]:
        raise ShapeError(
            f"searchsorted: sorted rows of shape {list(rows.shape)} and values of shape "
            f"{list(wanted.shape)} may differ only in their last axis"
        )
    return wrap(insertion_points(rows, wanted, is_right))


def isin(
    elements: Operand, test_elements: Operand, assume_unique: bool = False, invert: bool = False
) -> Var:
    """Whether each of `elements` is among `test_elements`. `assume_unique` changes nothing."""
    given, known = _comparable(elements, test_elements)
    wanted, known = _flat(given), _flat(known)
    (count,) = known.shape
    if count <= _MOST_COMPARED:
        is_equal = ew.binary("equal", *_pairs(known, wanted))
        found = shapes.reduce("logical_or", is_equal, (0,), wanted.shape)
    else:
        known = picked(known, 0, along.argsort(known, 0, False, index_dtype(count)))
        places = insertion_points(known, wanted, False)
        places = ew.binary("minimum", places, literal_like(count - 1, places))
        found = ew.binary("equal", picked(known, 0, places), wanted)
    return wrap(shapes.reshape(ew.unary("logical_not", found) if invert else found, given.shape))


def insertion_points(rows: Node, values: Node, is_right: bool) -> Node:
    """`searchsorted` of nodes that differ only in the size of their last axis."""
    if rows.shape[-1] > _MOST_COMPARED:
        return _binary_search((rows, values), is_right)
    earlier = ew.cast(_comes_first(*_pairs(rows, values), is_right), "int32")
    return shapes.reduce("add", earlier, (len(rows.shape) - 1,), values.shape)


@macro
def _binary_search(is_right: bool, rows: Node, values: Node) -> Node:
    """Every value takes the same steps, so there is no branch."""
    axis, remaining = len(rows.shape) - 1, rows.shape[-1] + 1
    places = literal(0, values.shape, index_dtype(remaining))
    while remaining > 1:
        half = remaining // 2
        middle = picked(rows, axis, ew.add(places, literal_like(half - 1, places)))
        is_behind = _comes_first(middle, values, is_right)
        places = ew.add(places, ew.masked(is_behind, literal_like(half, places)))
        remaining -= half
    return places


def _comes_first(element: Node, value: Node, is_right: bool) -> Node:
    """Whether the value is to go behind the element."""
    if is_right:
        return _is_at_most(element, value)
    return ew.unary("logical_not", _is_at_most(value, element))


def _is_at_most(a: Node, b: Node) -> Node:
    holds = ew.binary("less_equal", a, b)
    if a.dtype not in FLOATS:
        return holds
    return ew.binary("logical_or", holds, ew.is_nan(b))


def _pairs(rows: Node, values: Node) -> tuple[Node, Node]:
    """Each element of a row beside each value, with the values along the last axis."""
    shape, axis = (*rows.shape, values.shape[-1]), len(rows.shape) - 1
    return shapes.broadcast(rows, shape, (axis + 1,)), shapes.broadcast(values, shape, (axis,))


def _flat(x: Node) -> Node:
    return shapes.reshape(x, (math.prod(x.shape),))


def _comparable(*operands: Operand) -> list[Node]:
    """In a dtype that holds them all. Beside a 64-bit Var, data keeps its 64 bits."""
    narrow = all(ITEMSIZE[x._node.dtype] < 8 for x in operands if isinstance(x, Handle))
    nodes = [x._node if isinstance(x, Handle) else array_node(x, narrow=narrow) for x in operands]
    dtype = common_dtype(*(node.dtype for node in nodes))
    return [ew.cast(node, dtype) for node in nodes]
