"""Choosing elements by a condition."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from jtvm.errors import ArgumentError, ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph.node import Node
from jtvm.ir.dtypes import FLOATS
from jtvm.runtime import arrays
from jtvm.runtime.sync import sync
from jtvm.var.arguments import broadcast_shapes
from jtvm.var.handle import Handle, wrap
from jtvm.var.headroom import with_headroom
from jtvm.var.operands import Operand, as_node, as_value, conform, operands_of, placement_of
from jtvm.var.promotion import DTypeLike, dtype_name, index_dtype

if TYPE_CHECKING:
    from jtvm.var.variable import Var


def value_now(node: Node) -> NDArray[Any]:
    """The node's value, for a call that cannot return before it knows that."""
    if node.buffer is None:
        sync([node], weak=False)
    return arrays.to_numpy(node)


def ternary(cond: Operand, x: Operand, y: Operand) -> Var:
    """`x` where `cond` is not zero, and `y` elsewhere. All three broadcast."""
    condition = as_node(cond)
    values, _, dtype = operands_of("ternary", x, y)
    shapes = [node.shape for node in (condition, *values) if isinstance(node, Node)]
    shape = broadcast_shapes("ternary", *shapes)
    a, b = (conform(value, shape, dtype) for value in values)
    return wrap(ew.select(conform(condition, shape, "bool"), a, b))


@overload
def where(cond: Operand, *, dtype: DTypeLike = None) -> tuple[Var, ...]: ...
@overload
def where(cond: Operand, x: Operand, y: Operand) -> Var: ...
def where(
    cond: Operand, x: Operand | None = None, y: Operand | None = None, *, dtype: DTypeLike = None
) -> Var | tuple[Var, ...]:
    """`ternary`, or with `cond` alone the indices of its non-zero elements, one Var per axis."""
    if x is not None and y is not None:
        return ternary(cond, x, y)
    if x is not None or y is not None:
        raise ArgumentError("where takes a condition alone, or with both x and y")
    values = value_now(as_node(cond))
    name = index_dtype(values.size) if dtype is None else dtype_name(dtype)
    placement = placement_of(cond)
    return tuple(wrap(arrays.from_numpy(indices, name, placement)) for indices in values.nonzero())


def _is_bool(x: object) -> bool:
    return x._node.dtype == "bool" if isinstance(x, Handle) else isinstance(x, bool)


def where_of(
    cond: Var, x: Operand | None = None, y: Operand | None = None, *, dtype: DTypeLike = None
) -> Any:
    """Jittor's `mask.where(x, y)`, and PyTorch's `x.where(mask, y)` if only the mask is a bool."""
    is_mask = isinstance(x, Handle) and _is_bool(x) and not (_is_bool(cond) or _is_bool(y))
    if is_mask and x is not None and y is not None:
        return ternary(x, cond, y)
    return where(cond, x, y, dtype=dtype)  # type: ignore[call-overload]


@overload
def nonzero(x: Operand, *, as_tuple: Literal[False] = False) -> Var: ...
@overload
def nonzero(x: Operand, *, as_tuple: Literal[True]) -> tuple[Var, ...]: ...
def nonzero(x: Operand, *, as_tuple: bool = False) -> Var | tuple[Var, ...]:
    """The indices of the non-zero elements, as `[count, x.ndim]` or else as `where` gives them.

    It computes `x` at once.
    """
    if as_tuple:
        return where(x)
    values = value_now(as_node(x))
    return wrap(arrays.from_numpy(np.argwhere(values), index_dtype(values.size), placement_of(x)))


def clamp(
    x: Operand,
    min_v: Operand | None = None,
    max_v: Operand | None = None,
    *,
    min: Operand | None = None,
    max: Operand | None = None,
) -> Var:
    """`x` kept within the bounds. At a bound the gradient goes to `x`. NaN propagates."""
    limits = {"less": min if min_v is None else min_v, "greater": max if max_v is None else max_v}
    given = {beyond: bound for beyond, bound in limits.items() if bound is not None}
    operands = operands_of("clamp", x, *given.values())
    values, shape, dtype = with_headroom("clamp", operands)
    result, *bounds = (conform(value, shape, dtype) for value in values)
    for beyond, bound, value in zip(given, bounds, values[1:], strict=True):
        is_replaced = ew.binary(beyond, result, bound)
        if dtype in FLOATS and (isinstance(value, Node) or math.isnan(value)):
            is_replaced = ew.binary("logical_or", is_replaced, ew.is_nan(bound))
        result = ew.select(is_replaced, bound, result)
    return wrap(ew.cast(result, operands.dtype))


def masked_fill(x: Operand, mask: Operand, value: Operand) -> Var:
    """`x` with `value`, cast to its dtype, where `mask` is not zero."""
    node, condition = as_node(x), as_node(mask)
    filling = as_value(value, node.dtype)
    shape = broadcast_shapes("masked_fill", node.shape, condition.shape)
    if isinstance(filling, Node) and broadcast_shapes("masked_fill", filling.shape, shape) != shape:
        raise ShapeError(f"masked_fill: cannot fill {list(shape)} with {list(filling.shape)}")
    a, b = conform(filling, shape, node.dtype), conform(node, shape, node.dtype)
    return wrap(ew.select(conform(condition, shape, "bool"), a, b))
