"""Matrix products. Operands that are split along the sum give a partial sum."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from jtvm import ops
from jtvm.errors import ShapeError
from jtvm.sharding.placements import broadcast, partial_sum
from jtvm.sharding.pointwise import aligned, first_sharded, leading_split
from jtvm.var.arguments import broadcast_shapes

if TYPE_CHECKING:
    from jtvm.sharding.tensor import Sharded


def matmul(left: Any, right: Any) -> Sharded:
    """The split of `left` holds if it has one, and `right` is moved to fit."""
    first = first_sharded("matmul", (left, right))
    a, b = first._lifted(left), first._lifted(right)
    if a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ShapeError(f"matmul: the shapes {list(a.shape)} and {list(b.shape)} do not fit")
    if b.ndim == 1:
        product = matmul(a, b.reshape(*b.shape, 1))
        return product.reshape(product.shape[:-1])
    if a.ndim == 1:
        product = matmul(a.reshape(1, *a.shape), b)
        return product.reshape(*product.shape[:-2], product.shape[-1])
    shape = (*broadcast_shapes("matmul", a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    placement = leading_split([a] if a.placement.is_split else [b], shape, spared=2)
    if placement.is_split:
        product_of_parts = ops.matmul(aligned(a, placement, shape), aligned(b, placement, shape))
        return first._with(product_of_parts, placement)
    rows, columns = len(shape) - 2, len(shape) - 1
    if a.placement.splits(a.ndim - 2):
        return first._with(ops.matmul(a.local, b.to_local(broadcast)), a.placement.on(rows))
    if a.placement.splits(a.ndim - 1) or b.placement.splits(b.ndim - 2):
        depth = a.placement if a.placement.splits(a.ndim - 1) else b.placement
        terms = ops.matmul(a.to_local(depth.on(a.ndim - 1)), b.to_local(depth.on(b.ndim - 2)))
        return first._with(terms, partial_sum)
    if not b.placement.splits(b.ndim - 1):
        b = b.to(broadcast)
    return first._with(ops.matmul(a.to_local(broadcast), b.local), b.placement.on(columns))


def linear(x: Any, weight: Any, bias: Any = None) -> Sharded:
    """`x @ weight.T + bias`, for a `weight` of `[out, in]`."""
    first = first_sharded("linear", (x, weight, bias))
    product = matmul(x, first._lifted(weight).transpose())
    return product if bias is None else product + bias
