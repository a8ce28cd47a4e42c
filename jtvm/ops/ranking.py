"""`sort`, and the elements of a given rank along an axis."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from jtvm.errors import ArgumentError, ShapeError
from jtvm.graph import along, indexing, shapes
from jtvm.graph import elementwise as ew
from jtvm.graph.node import Node
from jtvm.ir.dtypes import FLOATS
from jtvm.ops.leading import first_in_order
from jtvm.ops.ordering import argsort, picked
from jtvm.ops.reductions import argmax, mean
from jtvm.var.arguments import as_axis, integer
from jtvm.var.handle import wrap
from jtvm.var.operands import Operand, as_node, as_var
from jtvm.var.promotion import index_dtype

if TYPE_CHECKING:
    from jtvm.var.variable import Var


class Ranked(NamedTuple):
    values: Var
    indices: Var


def sort(input: Operand, dim: int = -1, descending: bool = False, stable: bool = False) -> Ranked:
    """`(values, indices)` in order along `dim`. It is always stable, and NaN is the largest."""
    indices, values = argsort(input, dim, descending)
    return Ranked(values, indices)


def topk(
    input: Operand, k: int, dim: int | None = None, largest: bool = True, sorted: bool = True
) -> Ranked:
    """`(values, indices)` of the `k` largest or smallest along `dim`, always in order.

    An axis with fewer than `k` elements gives them all, as in Jittor.
    """
    x = as_var(input)
    node, count = x._node, integer(k, "topk: k")
    axis = as_axis("topk", -1 if dim is None else dim, node.shape)
    if count < 0:
        raise ArgumentError(f"topk: k must not be negative, but is {count}")
    count = min(count, node.shape[axis])
    if count == 1 and largest:
        indices = argmax(x, axis, keepdims=True)[0]._node
    else:
        indices = first_in_order(node, axis, count, bool(largest))
    return Ranked(wrap(picked(node, axis, indices)), wrap(indices))


def kthvalue(
    input: Operand, k: int, dim: int | None = None, keepdim: bool = False, keepdims: bool = False
) -> Ranked:
    """`(values, indices)` of the `k`-th smallest along `dim`, counted from 1."""
    node, rank = as_node(input), integer(k, "kthvalue: k")
    axis = as_axis("kthvalue", -1 if dim is None else dim, node.shape)
    if not 1 <= rank <= node.shape[axis]:
        raise ArgumentError(
            f"kthvalue: k is {rank}, but must be from 1 to the size of axis {axis} of shape "
            f"{list(node.shape)}"
        )
    indices, keep = _at_rank(_order(node, axis), axis, rank - 1), keepdim or keepdims
    values = picked(node, axis, indices)
    return Ranked(wrap(_reduced(values, axis, keep)), wrap(_reduced(indices, axis, keep)))


def median(
    x: Operand, dim: int | None = None, keepdim: bool = False, keepdims: bool = False
) -> Var:
    """The middle values along `dim` or of all, and the lower one of two. NaN propagates."""
    node, keep = as_node(x), keepdim or keepdims
    if dim is not None:
        axis = as_axis("median", dim, node.shape)
        return wrap(_reduced(_middle(node, axis), axis, keep))
    if 0 in node.shape and node.dtype in FLOATS:
        return mean(x, keepdims=keep)
    middle = _middle(shapes.reshape(node, (math.prod(node.shape),)), 0)
    return wrap(shapes.reshape(middle, (1,) * len(node.shape)) if keep else middle, True)


def _middle(x: Node, axis: int) -> Node:
    length = x.shape[axis]
    if length == 0:
        raise ShapeError(f"median of no elements: axis {axis} of shape {list(x.shape)}")
    order = _order(x, axis)
    indices = _at_rank(order, axis, (length - 1) // 2)
    if x.dtype in FLOATS:
        last = _at_rank(order, axis, length - 1)
        largest = picked(x, axis, last)
        indices = ew.select(ew.is_nan(largest), last, indices)
    return picked(x, axis, indices)


def _order(x: Node, axis: int) -> Node:
    return along.argsort(x, axis, False, index_dtype(x.shape[axis]))


def _at_rank(order: Node, axis: int, rank: int) -> Node:
    return indexing.reindex(order, indexing.band(order.shape, axis, rank, 1))


def _reduced(x: Node, axis: int, keep: bool) -> Node:
    return x if keep else shapes.reshape(x, shapes.without(x.shape, (axis,)) or (1,))
