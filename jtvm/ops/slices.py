"""Reading and writing the whole slices of an axis that a list of indices names."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from jtvm.errors import IndexingError, ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph import indexing, shapes
from jtvm.graph.node import Node
from jtvm.graph.sources import literal
from jtvm.ir.dtypes import INTEGERS, Number
from jtvm.ops.in_place import changeable
from jtvm.ops.subscript_map import parse_subscript
from jtvm.var.arguments import as_axis
from jtvm.var.handle import wrap
from jtvm.var.operands import Operand, as_node, as_value, as_var, conform

if TYPE_CHECKING:
    from jtvm.var.variable import Var


def index_select(x: Operand, dim: int, index: Operand) -> Var:
    """`x[:, index]` for `dim=1`."""
    node = as_node(x)
    axis = as_axis("index_select", dim, node.shape)
    mapping, extras, args = parse_subscript(node.shape, _key("index_select", axis, index, x))
    return wrap(indexing.reindex(node, mapping, 0, extras, args))


def index_add(x: Operand, dim: int, index: Operand, tensor: Operand, *, alpha: Number = 1) -> Var:
    """A new Var: `x`, with `alpha * tensor[:, i]` added to each `x[:, index[i]]` for `dim=1`."""
    base = as_node(x)
    key = _key("index_add", as_axis("index_add", dim, base.shape), index, x)
    values = as_value(tensor, base.dtype)
    return wrap(added_at("index_add", base, key, values, alpha))


def index_add_(x: Var, dim: int, index: Operand, tensor: Operand, *, alpha: Number = 1) -> Var:
    """Assign the result of `index_add` to `x`, and return `x`."""
    return changeable("index_add", x).assign(index_add(x, dim, index, tensor, alpha=alpha))


def added_at(name: str, base: Node, key: Any, values: Node | Number, factor: Number = 1) -> Node:
    """`base[key] += factor * values`, in which an index counts as often as it occurs."""
    mapping, extras, args = parse_subscript(base.shape, key)
    if isinstance(values, Node) and values.shape not in (mapping.domain, (1,)):
        raise ShapeError(
            f"{name}: the indices select shape {list(mapping.domain)} of {list(base.shape)}, but "
            f"the values to add have shape {list(values.shape)}"
        )
    add, multiply = ("maximum", "minimum") if base.dtype == "bool" else ("add", "multiply")
    terms = conform(values, mapping.domain, base.dtype)
    if factor != 1:
        terms = ew.binary(multiply, terms, conform(factor, terms.shape, terms.dtype))
    return indexing.scatter(add, base, terms, mapping, extras, args)


def index_fill(x: Operand, dim: int, indexs: Operand, val: Operand) -> Var:
    """A new Var: `x`, with the one number `val` in `x[:, indexs]` for `dim=1`."""
    node = as_node(x)
    axis = as_axis("index_fill", dim, node.shape)
    filling = as_value(val, node.dtype)
    if isinstance(filling, Node):
        if math.prod(filling.shape) != 1:
            raise ShapeError(f"index_fill takes one value, not shape {list(filling.shape)}")
        filling = shapes.reshape(filling, (1,))
    # A mask fuses with its neighbours, and counts a repeated index once in the value's gradient.
    nowhere = literal(False, (node.shape[axis],), "bool")
    named = added_at("index_fill", nowhere, _key("index_fill", 0, indexs, x), True)
    others = tuple(n for n in range(len(node.shape)) if n != axis)
    is_filled = shapes.broadcast(named, node.shape, others)
    return wrap(ew.select(is_filled, conform(filling, node.shape, node.dtype), node))


def index_fill_(x: Var, dim: int, indexs: Operand, val: Operand) -> Var:
    """Assign the result of `index_fill` to `x`, and return `x`."""
    return changeable("index_fill", x).assign(index_fill(x, dim, indexs, val))


def _key(name: str, axis: int, index: Operand, beside: Operand) -> tuple[Any, ...]:
    indices = as_var(index, beside)
    if 0 in indices._node.shape:
        indices = indices.int32()
    if indices._node.dtype not in INTEGERS:
        raise IndexingError(f"{name}: the indices must be integers, not {indices.dtype}")
    return (*[slice(None)] * axis, indices)
