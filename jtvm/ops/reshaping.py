"""The same elements under another shape, or with the axes in another order."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING

from jtvm.errors import ShapeError
from jtvm.graph import indexing, shapes
from jtvm.graph.autodiff import alias
from jtvm.graph.node import Node
from jtvm.graph.sources import OP_CACHE_SIZE
from jtvm.ir.dtypes import Shape
from jtvm.var.arguments import (
    Ints,
    as_axis,
    checked_shape,
    distinct_axes,
    integers,
    spread_integers,
)
from jtvm.var.handle import Handle, wrap
from jtvm.var.operands import Operand, as_node

if TYPE_CHECKING:
    from jtvm.var.variable import Var


@lru_cache(OP_CACHE_SIZE)
def inferred_shape(source: Shape, wanted: tuple[int, ...]) -> Shape:
    if -1 not in wanted:
        return checked_shape("reshape", wanted)
    known, elements = -math.prod(wanted), math.prod(source)
    if not known and source.count(0) == wanted.count(0):
        # `x.reshape(len(x), -1)` of an empty batch has the rows that it has for any other.
        known, elements = -math.prod(filter(None, wanted)), math.prod(filter(None, source))
    if wanted.count(-1) > 1 or known <= 0 or elements % known:
        raise ShapeError(f"cannot reshape {list(source)} to {list(wanted)}")
    missing = elements // known
    return checked_shape("reshape", tuple(missing if size == -1 else size for size in wanted))


def reshape(x: Operand, *sizes: Ints, shape: Ints | None = None) -> Var:
    """`x` in row-major order under another shape, sharing its memory. One size may be -1."""
    node = as_node(x)
    wanted = spread_integers(sizes if shape is None else (*sizes, shape), "reshape: the sizes")
    return wrap(shapes.reshape(node, inferred_shape(node.shape, wanted)))


def flatten(input: Operand, start_dim: int = 0, end_dim: int = -1) -> Var:
    """The axes from `start_dim` to `end_dim`, both included, as one."""
    node = as_node(input)
    shape = node.shape
    first, last = as_axis("flatten", start_dim, shape), as_axis("flatten", end_dim, shape)
    if first > last:
        raise ShapeError(f"flatten: axis {start_dim} is after axis {end_dim} in {list(shape)}")
    merged = math.prod(shape[first : last + 1])
    return wrap(shapes.reshape(node, (*shape[:first], merged, *shape[last + 1 :])))


def squeeze(x: Operand, dim: Ints | None = None, *more: int) -> Var:
    """`x` without those of the axes, or of all axes, that have size one."""
    node = as_node(x)
    dims = range(len(node.shape)) if dim is None else dim
    axes = distinct_axes("squeeze", spread_integers((dims, *more), "squeeze: the axes"), node.shape)
    shape = shapes.without(node.shape, tuple(n for n in axes if node.shape[n] == 1))
    return wrap(shapes.reshape(node, shape or (1,)))


def with_new_axis(name: str, node: Node, axis: int) -> Node:
    return shapes.reshape(node, checked_shape(name, (*node.shape[:axis], 1, *node.shape[axis:])))


def unsqueeze(x: Operand, dim: int) -> Var:
    """`x` with a new axis of size one, which is axis `dim` of the result."""
    node = as_node(x)
    return wrap(with_new_axis("unsqueeze", node, as_axis("unsqueeze", dim, node.shape, 1)))


def expand(x: Operand, *shape: Ints) -> Var:
    """`x` broadcast to exactly `shape`, in which -1 keeps a size."""
    node = as_node(x)
    wanted = spread_integers(shape, "expand: the sizes")
    added = len(wanted) - len(node.shape)
    sizes = tuple(
        node.shape[n - added] if size == -1 and n >= added else size
        for n, size in enumerate(wanted)
    )
    result = shapes.stretch(node, checked_shape("expand", sizes))
    return wrap(result, isinstance(x, Handle) and x._is_scalar)


@lru_cache(OP_CACHE_SIZE)
def _order(name: str, source: Shape, dims: tuple[int, ...], swap: bool) -> tuple[int, ...] | None:
    """The source axis of each axis of the result, or None if no axis moves."""
    natural = tuple(range(len(source)))
    if swap:
        a, b = (as_axis(name, dim, source) for dim in dims)
        order = tuple({a: b, b: a}.get(n, n) for n in natural)
    else:
        order = distinct_axes(name, dims, source) if dims else natural[::-1]
    if len(order) != len(source):
        raise ShapeError(f"{name}: {list(dims)} is not an order of the axes of {list(source)}")
    return None if order == natural else order


def _reordered(name: str, node: Node, dims: tuple[int, ...], swap: bool) -> Var:
    order = _order(name, node.shape, dims, swap)
    return wrap(alias(node) if order is None else indexing.permute(node, order))


def permute(x: Operand, *order: Ints, dims: Ints | None = None) -> Var:
    """Axis `n` of the result is axis `dims[n]` of `x`."""
    given = spread_integers(order if dims is None else (*order, dims), "permute: the axes")
    return _reordered("permute", as_node(x), given, False)


def transpose(
    x: Operand,
    *dims: Ints,
    axes: Ints | None = None,
    dim0: int | None = None,
    dim1: int | None = None,
) -> Var:
    """`transpose()` reverses the axes, `transpose(a, b)` swaps two, and a list permutes."""
    if dim0 is not None or dim1 is not None:
        dims = integers((*dims, dim1) if dims else (dim0, dim1), "transpose: the axes")
    given = spread_integers(dims if axes is None else (*dims, axes), "transpose: the axes")
    return _reordered("transpose", as_node(x), given, swap=len(dims) == 2)


def t(x: Operand) -> Var:
    """`x` with its last two axes swapped. A vector stays as it is."""
    node = as_node(x)
    return _reordered("t", node, (-1, -min(len(node.shape), 2)), swap=True)
