"""Reading and writing where a mask says, and the masks of classes."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from jtvm.errors import ArgumentError, DTypeError, ShapeError
from jtvm.graph import along, shapes
from jtvm.graph import elementwise as ew
from jtvm.graph.indexing import required
from jtvm.graph.node import Node
from jtvm.graph.sources import literal_like
from jtvm.ir.dtypes import FLOATS
from jtvm.ops.in_place import changeable
from jtvm.ops.meta import index
from jtvm.ops.ordering import picked
from jtvm.ops.subscripts import getitem
from jtvm.var.arguments import broadcast_shapes, integer
from jtvm.var.handle import wrap
from jtvm.var.operands import Operand, as_node, as_value, as_var, conform, placement_of
from jtvm.var.promotion import index_dtype

if TYPE_CHECKING:
    from jtvm.var.variable import Var


def masked_select(x: Operand, mask: Operand) -> Var:
    """The elements where `mask` is not zero, in one row. It computes `mask` at once."""
    values, condition = as_var(x, mask), as_var(mask, x)
    shape = broadcast_shapes("masked_select", values._node.shape, condition._node.shape)
    return getitem(values.broadcast(shape).flatten(), condition.bool().broadcast(shape).flatten())


def masked_scatter(x: Operand, mask: Operand, source: Operand) -> Var:
    """A new Var: `x`, with the elements of `source` one after another where `mask` is not zero."""
    node, condition = as_node(x), as_node(mask)
    shape = broadcast_shapes("masked_scatter", node.shape, condition.shape)
    given = as_value(source, node.dtype)
    if not isinstance(given, Node):
        raise DTypeError("masked_scatter takes a Var as its source; for a number use masked_fill")
    size, supply = math.prod(shape), math.prod(given.shape)
    is_taken = conform(condition, shape, "bool")
    taken = along.scan("add", ew.cast(shapes.reshape(is_taken, (size,)), index_dtype(size)), 0)
    problem = f"masked_scatter: the mask takes more than the {supply} elements of the source"
    places = ew.sub(taken, literal_like(1, taken))
    places = required(places, ew.compare("less", places, min(supply, size)), problem)
    values = picked(shapes.reshape(ew.cast(given, node.dtype), (supply,)), 0, places)
    return wrap(ew.select(is_taken, shapes.reshape(values, shape), shapes.stretch(node, shape)))


def masked_scatter_(x: Var, mask: Operand, source: Operand) -> Var:
    """Assign the result of `masked_scatter` to `x`, and return `x`."""
    result = masked_scatter(changeable("masked_scatter", x), mask, source)
    if result.shape != x.shape:
        raise ShapeError(f"masked_scatter_: the mask would grow {x.shape} to {result.shape}")
    return x.assign(result)


def one_hot(x: Operand, num_classes: int = -1) -> Var:
    """A new last axis, with 1 at each label, in the labels' dtype. One out of range gives zeros.

    Without `num_classes` it computes `x` at once, for its largest label.
    """
    labels, count = as_var(x), integer(num_classes, "one_hot: num_classes")
    if labels._node.dtype in FLOATS:
        raise DTypeError(f"one_hot takes integer labels, not {labels.dtype}")
    if count < -1 or (count == -1 and labels.numel() == 0):
        raise ArgumentError(f"one_hot: labels of shape {labels.shape} need num_classes >= 0")
    if count == -1:
        count = max(int(labels.max().item()) + 1, 0)
    classes = index([count], 0, device=placement_of(labels))
    return (labels.unsqueeze(-1) == classes).cast(labels.dtype)
