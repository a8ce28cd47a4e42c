"""The meta-operators that move elements: broadcast, index, reindex and reindex_reduce."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, overload

from jtvm.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from jtvm.graph import indexing, shapes, sources
from jtvm.graph.elementwise import cast
from jtvm.graph.indexing import IndexMap
from jtvm.graph.node import Node
from jtvm.graph.sources import OP_CACHE_SIZE
from jtvm.ir import expr
from jtvm.ir.dtypes import FLOATS, INTEGERS, Number, Shape
from jtvm.ir.parse import Extra, IndexParser, Read
from jtvm.ops.arithmetic import operator_name
from jtvm.ops.creation import placement_like
from jtvm.runtime.devices import DeviceLike
from jtvm.var.arguments import (
    Ints,
    as_axis,
    as_shape,
    broadcast_shapes,
    checked_shape,
    distinct_axes,
    integers,
)
from jtvm.var.handle import Handle, wrap, wrap_on
from jtvm.var.operands import Operand, as_node, as_number, fitted, placement_of
from jtvm.var.promotion import DTypeLike, dtype_name, index_dtype

if TYPE_CHECKING:
    from jtvm.var.variable import Var


def _shape_of(name: str, shape: Ints | Handle) -> Shape:
    return shape._node.shape if isinstance(shape, Handle) else as_shape(name, shape)


@lru_cache(OP_CACHE_SIZE)
def _broadcast_plan(
    source: Shape, wanted: Shape, dims: tuple[int, ...]
) -> tuple[Shape, tuple[int, ...]]:
    """The result's shape, and the axes along which the source repeats."""
    # The result of a full reduction has an axis only because no Var is without one.
    own = [] if source == (1,) else list(source)
    rank = max(len(own) + len(dims), len(wanted))
    new_axes = distinct_axes("broadcast", dims, wanted, rank - len(wanted))
    backwards = [1 if n in new_axes or not own else own.pop() for n in reversed(range(rank))]
    placed = tuple(reversed(backwards))
    try:
        shape = broadcast_shapes("broadcast", placed, wanted)
    except ShapeError:
        along = f" with the new axes {list(dims)}" if dims else ""
        raise ShapeError(f"cannot broadcast {list(source)} to {list(wanted)}{along}") from None
    repeats = tuple(n for n in range(rank) if n in new_axes or placed[n] != shape[n])
    return checked_shape("broadcast", shape), repeats


def broadcast(x: Operand, shape: Ints | Handle, dims: Ints = ()) -> Var:
    """`x` and a shape, or another Var's, broadcast together. `dims` are the result's new axes."""
    node = as_node(x)
    new_axes = integers(dims, "broadcast: the new axes")
    result, repeats = _broadcast_plan(node.shape, _shape_of("broadcast", shape), new_axes)
    if result != node.shape:
        node = shapes.broadcast(node, result, repeats)
    if isinstance(x, Handle):
        return wrap(node, x._is_scalar)
    return wrap_on(placement_of(shape), node)


@overload
def index(
    shape: Ints | Handle, dim: None = None, dtype: DTypeLike = None, device: DeviceLike = None
) -> tuple[Var, ...]: ...
@overload
def index(
    shape: Ints | Handle, dim: int, dtype: DTypeLike = None, device: DeviceLike = None
) -> Var: ...
def index(
    shape: Ints | Handle, dim: int | None = None, dtype: DTypeLike = None, device: DeviceLike = None
) -> Var | tuple[Var, ...]:
    """Each element's coordinate along `dim`, or a tuple of those for all axes."""
    sizes, placement = _shape_of("index", shape), placement_like(shape, device)
    if dim is None:
        return tuple(index(sizes, axis, dtype, placement) for axis in range(len(sizes)))
    axis = as_axis("index", dim, sizes)
    node = sources.index(expr.axis(axis, sizes[axis]), sizes, index_dtype(sizes[axis]))
    return wrap_on(placement, node if dtype is None else cast(node, dtype_name(dtype)))


def _strings(name: str, what: str, texts: Iterable[str | int]) -> tuple[str, ...]:
    if isinstance(texts, str) or not isinstance(texts, Iterable):
        raise DTypeError(f"{name}: {what} must be a list of strings, not {texts!r}")
    return tuple(map(str, texts))


@lru_cache(OP_CACHE_SIZE)
def _parsed(
    name: str,
    domain: Shape,
    target: Shape,
    indexes: tuple[str, ...],
    overflows: tuple[str, ...],
    extras: tuple[tuple[Shape, str], ...],
) -> tuple[IndexMap, tuple[Read, ...]]:
    """In both operators `x` is the tensor that is indexed, and `y` the one that `i0...` span."""
    if len(indexes) != len(target):
        raise ShapeError(
            f"{name}: the shape {list(target)} needs {len(target)} indexes, not {list(indexes)}"
        )
    names = {f"i{n}": axis for n, axis in enumerate(expr.axes_of(domain))}
    for letter, shape in (("x", target), ("y", domain)):
        names |= {f"{letter}shape{n}": expr.const(extent) for n, extent in enumerate(shape)}
    parser = IndexParser(names, [Extra(len(shape), dtype in FLOATS) for shape, dtype in extras])
    allowed = expr.TRUE
    for text in overflows:
        allowed = expr.all_of([allowed, expr.negation(parser.condition(text, allowed))])
    indices = tuple(parser.index(text, allowed) for text in indexes)
    return indexing.index_map(domain, target, indices, allowed), tuple(parser.reads)


def _map_and_extras(
    name: str,
    domain: Shape,
    target: Shape,
    indexes: Iterable[str],
    overflows: Iterable[str],
    extras: Iterable[Operand],
) -> tuple[IndexMap, tuple[Node, ...]]:
    if isinstance(extras, Handle):
        raise DTypeError(f"{name}: extras must be a list of Vars, not one Var")
    nodes = tuple(map(as_node, extras))
    mapping, reads = _parsed(
        name,
        domain,
        target,
        _strings(name, "indexes", indexes),
        _strings(name, "overflow_conditions", overflows),
        tuple([(node.shape, node.dtype) for node in nodes]),
    )
    return mapping, (*nodes, *indexing.check_reads(reads, domain, nodes)) if reads else nodes


def _fill_value(overflow_value: Number, dtype: str) -> Number:
    number = as_number(overflow_value)
    if number is None:
        raise DTypeError(f"reindex: overflow_value must be a number, not {overflow_value!r}")
    return fitted(number, dtype)


def reindex(
    x: Operand,
    shape: Any,
    indexes: Iterable[str] | None = None,
    overflow_value: Number = 0,
    overflow_conditions: Iterable[str] = (),
    extras: Iterable[Operand] = (),
) -> Var:
    """`y[i0, i1, ...] = x[indexes]` over `shape`, with one C expression for each axis of `x`.

    Where an index is outside `x`, or a condition holds, the result is `overflow_value`. With a
    list of index Vars in place of `shape` and `indexes`, this is `reindex_var`.
    """
    if indexes is None:
        return reindex_var(x, shape, overflow_value, overflow_conditions)
    node, domain = as_node(x), as_shape("reindex", shape)
    mapping, inputs = _map_and_extras(
        "reindex", domain, node.shape, indexes, overflow_conditions, extras
    )
    return wrap(indexing.reindex(node, mapping, _fill_value(overflow_value, node.dtype), inputs))


def reindex_var(
    x: Operand,
    indexes: Sequence[Operand],
    overflow_value: Number = 0,
    overflow_conditions: Iterable[str] = (),
) -> Var:
    """`x` read at one index Var for each axis. They have one shape, which is the result's."""
    if not isinstance(indexes, list | tuple) or not indexes:
        raise ArgumentError(f"reindex_var takes a list of index Vars, not {indexes!r}")
    node, extras = as_node(x), tuple(map(as_node, indexes))
    domain = extras[0].shape
    if len(extras) != len(node.shape) or any(extra.shape != domain for extra in extras):
        raise ShapeError(
            f"reindex_var: the shape {list(node.shape)} needs {len(node.shape)} index Vars of "
            f"one shape, not {[list(extra.shape) for extra in extras]}"
        )
    if any(extra.dtype not in INTEGERS for extra in extras):
        raise IndexingError(f"reindex_var takes integers, not {[e.dtype for e in extras]}")
    position = ",".join(f"i{n}" for n in range(len(domain)))
    mapping, reads = _parsed(
        "reindex_var",
        domain,
        node.shape,
        tuple(f"@e{n}({position})" for n in range(len(extras))),
        _strings("reindex_var", "overflow_conditions", overflow_conditions),
        tuple((extra.shape, extra.dtype) for extra in extras),
    )
    extras += tuple(indexing.check_reads(reads, domain, extras))
    return wrap(indexing.reindex(node, mapping, _fill_value(overflow_value, node.dtype), extras))


def reindex_reduce(
    y: Operand,
    op: str,
    shape: Ints,
    indexes: Iterable[str],
    overflow_conditions: Iterable[str] = (),
    extras: Iterable[Operand] = (),
) -> Var:
    """Fold each `y[i0, i1, ...]` into `x[indexes]`, of `shape`, with the binary operator `op`.

    An element whose index is outside `x`, or for which a condition holds, is dropped.
    """
    node, combine = as_node(y), operator_name(op)
    if combine.startswith("logical_"):
        node = cast(node, "bool")
    elif node.dtype == "bool" and combine in ("add", "multiply"):
        node = cast(node, "int32")
    shapes.check_combiner(combine, node.dtype)
    target = as_shape("reindex_reduce", shape)
    mapping, inputs = _map_and_extras(
        "reindex_reduce", node.shape, target, indexes, overflow_conditions, extras
    )
    return wrap(indexing.reindex_reduce(combine, node, mapping, inputs))
