"""Gathers. Along the split axis each rank gives what it has, and zeros: a partial sum."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from jtvm import ops
from jtvm.errors import DTypeError, ShapeError
from jtvm.graph.indexing import check_range
from jtvm.sharding.placed import padded
from jtvm.sharding.placements import broadcast, partial_sum
from jtvm.var import Var, node_of, wrap
from jtvm.var.arguments import as_axis

if TYPE_CHECKING:
    from jtvm.sharding.tensor import Sharded

LookUp = Callable[[Var, int, Var], Var]


def _indices(name: str, x: Sharded, index: Any) -> Sharded:
    indices = x._lifted(index)._summed()
    if not indices.dtype.is_int():
        raise DTypeError(f"{name}: the indices must be integers, not {indices.dtype}")
    return indices


def _from_own_piece(name: str, look_up: LookUp, x: Sharded, indices: Var) -> Sharded:
    axis, own = x.placement.axis, x.placement.own
    extent, what = x.shape[axis], f"axis {axis} of shape {list(x.shape)} in {name}"
    checked = wrap(check_range(node_of(indices), -extent, extent - 1, what)).int64()
    inside = ops.ternary(checked < 0, checked + extent, checked) - own.start
    is_here = ops.logical_and(inside >= 0, inside < len(own))
    found = look_up(padded(x.local, axis, 0, 1), axis, ops.ternary(is_here, inside, len(own)))
    return x._with(found, partial_sum)


def _splits_numbers(x: Sharded, axis: int) -> bool:
    return x.placement.splits(axis) and x.dtype != "bool"


def gather(x: Sharded, dim: int, index: Any) -> Sharded:
    """As `jt.gather`."""
    axis, indices = as_axis("gather", dim, x.shape), _indices("gather", x, index)
    if indices.ndim != x.ndim:
        raise ShapeError(
            f"gather: indices of shape {list(indices.shape)} do not fit the shape {list(x.shape)}"
        )
    if _splits_numbers(x, axis):
        return _from_own_piece("gather", ops.gather, x, indices.to_local(broadcast))
    for placement in (x.placement, indices.placement):
        across = placement.axis
        if placement.is_split and across != axis and x.shape[across] == indices.shape[across]:
            found = ops.gather(x.to_local(placement), axis, indices.to_local(placement))
            return x._with(found, placement)
    if not indices.placement.splits(axis):
        indices = indices.to(broadcast)
    return _with_whole_axis(ops.gather, x, axis, indices, axis)


def index_select(x: Sharded, dim: int, index: Any) -> Sharded:
    """As `jt.index_select`: the axes of `index` take the place of `dim`."""
    axis, indices = as_axis("index_select", dim, x.shape), _indices("index_select", x, index)
    if _splits_numbers(x, axis):
        return _from_own_piece("index_select", ops.index_select, x, indices.to_local(broadcast))
    across = x.placement.axis
    if x.placement.is_split and across != axis:
        found = ops.index_select(x.local, axis, indices.to_local(broadcast))
        return x._with(found, x.placement.on(across + (indices.ndim - 1) * (across > axis)))
    return _with_whole_axis(ops.index_select, x, axis, indices, axis + indices.placement.axis)


def _with_whole_axis(
    look_up: LookUp, x: Sharded, axis: int, indices: Sharded, split_axis: int
) -> Sharded:
    """If the indices are split, that is along `split_axis` of the result."""
    if x.placement == partial_sum and indices.placement == broadcast:
        return x._with(look_up(x.local, axis, indices.local), partial_sum)
    found = look_up(x.to_local(broadcast), axis, indices.local)
    return x._with(found, indices.placement.on(split_axis))
