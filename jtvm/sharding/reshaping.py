"""Operators that move no element between ranks, unless a reshape cuts across the pieces."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from jtvm.errors import ShapeError
from jtvm.ops.reshaping import inferred_shape
from jtvm.sharding.placements import broadcast, split
from jtvm.var.arguments import Ints, as_axis, distinct_axes, spread_integers

if TYPE_CHECKING:
    from jtvm.sharding.tensor import Sharded


def permute(x: Sharded, *dims: Ints) -> Sharded:
    """With no axes it reverses them."""
    given = spread_integers(dims, "permute: the axes")
    order = distinct_axes("permute", given, x.shape) or tuple(reversed(range(x.ndim)))
    if len(order) != x.ndim:
        raise ShapeError(f"permute: {list(given)} is not an order of the axes of {list(x.shape)}")
    axis = order.index(x.placement.axis) if x.placement.is_split else 0
    return x._with(x.local.permute(order), x.placement.on(axis))


def transpose(x: Sharded, *dims: Ints) -> Sharded:
    """Two integers swap those axes. Otherwise it is `permute`."""
    if len(dims) != 2:
        return permute(x, *dims)
    a, b = (as_axis("transpose", dim, x.shape) for dim in spread_integers(dims, "transpose"))
    return permute(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


def reshape(x: Sharded, *sizes: Ints) -> Sharded:
    shape = inferred_shape(x.shape, spread_integers(sizes, "reshape: the sizes"))
    if x.placement.is_split and 0 not in shape:
        before = math.prod(x.shape[: x.placement.axis])
        lengths = [n * math.prod(x.shape[x.placement.axis + 1 :]) for n in x.placement.sizes]
        for axis in reversed(range(len(shape))):
            step = math.prod(shape[axis + 1 :])
            if math.prod(shape[:axis]) == before and not any(n % step for n in lengths):
                placement = split(axis, [n // step for n in lengths])
                own = (*shape[:axis], len(placement.own), *shape[axis + 1 :])
                return x._with(x.local.reshape(own), placement)
    whole = x.to(broadcast) if x.placement.is_split else x
    return x._with(whole.local.reshape(shape), whole.placement)
