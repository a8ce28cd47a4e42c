"""A NumPy subscript as an index map.

The map depends only on the subscript's form. Integers and slice starts are its run-time arguments
and index lists its extras, so `data[i : i + 32]` is the same operator for every `i`.
"""

from __future__ import annotations

from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jtvm.errors import IndexingError, ShapeError
from jtvm.graph.indexing import IndexMap, check_range, index_map
from jtvm.graph.node import Node
from jtvm.graph.sources import OP_CACHE_SIZE
from jtvm.ir import expr
from jtvm.ir.dtypes import INTEGERS, Shape
from jtvm.ops.selection import value_now
from jtvm.runtime.arrays import from_numpy
from jtvm.runtime.recorder import current_recorder
from jtvm.runtime.sync import sync
from jtvm.var.arguments import broadcast_shapes, checked_shape
from jtvm.var.handle import Handle
from jtvm.var.promotion import index_dtype

# The form of each item of a subscript. They are plain tuples, which are quick to make and hash.
_INTEGER = "integer"  # (_INTEGER,)
_SLICE = "slice"  # (_SLICE, length, step)
_NEW_AXIS = "new"  # (_NEW_AXIS, length)
_LIST = "list"  # (_LIST, shape, whether it may hold negative indices)
Form = tuple[Any, ...]

_BASIC = frozenset(map(type, (0, None, ...)))
_parts_of = attrgetter("start", "stop", "step")

Item = int | slice | bool | None | Node | NDArray[Any]


class Subscript(NamedTuple):
    """The map from the selection into the tensor, with its extras and its arguments."""

    map: IndexMap
    extras: tuple[Node, ...]
    args: tuple[int, ...]


def parse_subscript(shape: Shape, key: Any, check_now: bool = False) -> Subscript:
    """What `key` selects of `shape`. With `check_now`, index Vars are computed and checked."""
    spelling: list[Any] = []
    for item in key if type(key) is tuple else (key,):
        if type(item) in _BASIC:
            spelling.append(item)
        elif type(item) is slice and _BASIC.issuperset(map(type, parts := _parts_of(item))):
            spelling.append(parts)
        else:
            return _parsed(shape, key, check_now)
    return _parsed_basic(shape, tuple(spelling))


@lru_cache(OP_CACHE_SIZE)
def _parsed_basic(shape: Shape, spelling: tuple[Any, ...]) -> Subscript:
    """A subscript with no index lists. Slices cannot be hashed, so they are given as tuples."""
    return _parsed(shape, tuple([slice(*x) if type(x) is tuple else x for x in spelling]), False)


def _parsed(shape: Shape, key: Any, check_now: bool) -> Subscript:
    forms: list[Form] = []
    extras: list[Node] = []
    args: list[int] = []
    axis = 0
    for item in _items(shape, key):
        if item is None or isinstance(item, bool):
            forms.append((_NEW_AXIS, 1 if item is None else int(item)))
            continue
        if isinstance(item, int):
            if not -shape[axis] <= item < shape[axis]:
                raise _out_of_range(item, axis, shape)
            forms.append((_INTEGER,))
            args.append(item % shape[axis])
        elif isinstance(item, slice):
            start, length, step = _span(item, shape[axis])
            forms.append((_SLICE, length, step))
            if _start_range(shape[axis], length, step):
                args.append(start)
        else:
            if check_now and isinstance(item, Node) and not current_recorder():
                item = value_now(item)
            forms.append((_LIST, item.shape, isinstance(item, Node)))
            extras.append(_checked_list(item, axis, shape))
            if check_now and isinstance(item, Node):
                # A replay can read no value, but it runs a plan's checks.
                sync(extras[-1:], weak=False)
        axis += 1
    return Subscript(_map_of(shape, tuple(forms)), tuple(extras), tuple(args))


def _items(shape: Shape, key: Any) -> list[Item]:
    """The items of the subscript, with masks and `...` spelled out axis by axis."""
    given = [_plain(item) for item in key] if isinstance(key, tuple) else [_plain(key)]
    spare = len(shape) - sum(map(_axes_taken, given))
    if spare < 0:
        raise IndexingError(f"{len(shape) - spare} indices are too many for shape {list(shape)}")
    items: list[Item] = []
    axis, seen_ellipsis = 0, False
    for item in given:
        if item is Ellipsis:
            if seen_ellipsis:
                raise IndexingError("a subscript can have only one `...`")
            items += [slice(None)] * spare
            axis, seen_ellipsis = axis + spare, True
        elif isinstance(item, np.ndarray) and item.dtype == bool:
            if item.shape != shape[axis : axis + item.ndim]:
                raise IndexingError(
                    f"a mask of shape {list(item.shape)} does not match shape {list(shape)} "
                    f"from axis {axis} on"
                )
            items += item.nonzero()
            axis += item.ndim
        else:
            items.append(item)
            axis += _axes_taken(item)
    return items


def _plain(item: Any) -> Any:
    """The item as one of Python's own, as a node of integers, or as an array."""
    if item is None or item is Ellipsis or isinstance(item, int | slice):
        return item
    if isinstance(item, Handle):
        node = item._node
        if node.dtype != "bool" and node.dtype not in INTEGERS:
            raise IndexingError(f"an index Var must hold integers or bools, not {node.dtype}")
        return value_now(node) if node.dtype == "bool" else node
    try:
        array = np.asarray(item)
    except ValueError:
        raise IndexingError(f"the index list {item!r} is uneven") from None
    if array.size == 0 and not isinstance(item, np.ndarray):
        return array.astype("int32")
    if array.dtype.kind not in "iub":
        raise IndexingError(
            f"an index is an integer, a slice, None, ..., or integers or bools, not {item!r}"
        )
    return array if array.ndim else array.item()


def _axes_taken(item: Any) -> int:
    if item is None or item is Ellipsis or isinstance(item, bool):
        return 0
    return item.ndim if isinstance(item, np.ndarray) and item.dtype == bool else 1


def _span(item: slice, extent: int) -> tuple[int, int, int]:
    """The slice's start, length and step."""
    try:
        start, stop, step = item.indices(extent)
    except (TypeError, ValueError) as error:
        raise IndexingError(f"bad slice {item!r}: {error}") from None
    length = len(range(start, stop, step))
    return start, length, step if length > 1 else 1


def _start_range(extent: int, length: int, step: int) -> int:
    """By how much the start of such a slice can vary."""
    return extent - 1 - (length - 1) * abs(step) if length else 0


def _out_of_range(index: int, axis: int, shape: Shape) -> IndexingError:
    return IndexingError(f"index {index} is out of range for axis {axis} of shape {list(shape)}")


def _checked_list(indices: Node | NDArray[Any], axis: int, shape: Shape) -> Node:
    extent = shape[axis]
    if isinstance(indices, Node):
        return check_range(indices, -extent, extent - 1, f"axis {axis} of shape {list(shape)}")
    if indices.size:
        for index in (int(indices.min()), int(indices.max())):
            if not -extent <= index < extent:
                raise _out_of_range(index, axis, shape)
    return from_numpy(indices.astype("int64") % max(extent, 1), index_dtype(extent))


@lru_cache(OP_CACHE_SIZE)
def _map_of(shape: Shape, forms: tuple[Form, ...]) -> IndexMap:
    """The axes of the index lists, broadcast together, go where the first list stands."""
    domain: list[int] = []
    indices: list[expr.Expr] = []
    list_axes: tuple[expr.Expr, ...] | None = None
    slot = extra = 0
    for kind, *details in forms:
        if kind == _NEW_AXIS:
            domain += details
            continue
        extent = shape[len(indices)]
        if kind == _INTEGER:
            indices.append(expr.argument(slot, 0, extent - 1))
            slot += 1
        elif kind == _SLICE:
            length, step = details
            lowest = max(length - 1, 0) * max(-step, 0)
            play = _start_range(extent, length, step)
            start = expr.argument(slot, lowest, lowest + play)
            indices.append(start + expr.axis(len(domain), length) * step)
            domain.append(length)
            slot += play > 0
        else:
            if list_axes is None:
                together = _broadcast_lists([form[1] for form in forms if form[0] == _LIST])
                list_axes = expr.axes_of(together, len(domain))
                domain += together
            indices.append(_list_index(extra, list_axes, extent, *details))
            extra += 1
    whole = shape[len(indices) :]
    indices += expr.axes_of(whole, len(domain))
    domain += whole
    return index_map(checked_shape("subscript", tuple(domain)), shape, tuple(indices))


def _broadcast_lists(shapes: list[Shape]) -> Shape:
    try:
        return broadcast_shapes("index lists", *shapes)
    except ShapeError as error:
        raise IndexingError(str(error)) from None


def _list_index(
    extra: int, axes: tuple[expr.Expr, ...], extent: int, own: Shape, may_be_negative: bool
) -> expr.Expr:
    places = zip(own, axes[len(axes) - len(own) :], strict=True)
    index = expr.lookup(extra, [expr.ZERO if size == 1 else axis for size, axis in places])
    if not may_be_negative:
        return index
    return expr.select(expr.non_negative(index), index, index + extent)
