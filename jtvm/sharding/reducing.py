"""Reductions. One over the split axis gives a partial sum, or exchanges each rank's result."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from jtvm import ops
from jtvm.backends.ranks.job import job
from jtvm.errors import ShapeError
from jtvm.ops.fused.softmax import log_softmax as local_log_softmax
from jtvm.ops.fused.softmax import softmax as local_softmax
from jtvm.sharding.placements import Placement, broadcast, partial_sum
from jtvm.sharding.pointwise import elementwise
from jtvm.var import Var
from jtvm.var.arguments import Ints, distinct_axes, integers
from jtvm.var.operands import placement_of
from jtvm.var.promotion import float_for, working_float

if TYPE_CHECKING:
    from jtvm.sharding.tensor import Sharded

Axes = tuple[int, ...]
Reduction = Callable[[Var, Axes, bool], Var]


def _axes(name: str, x: Sharded, dim: Ints | None) -> Axes:
    given = () if dim is None else integers(dim, f"{name}: the axes")
    return distinct_axes(name, given, x.shape) or tuple(range(x.ndim))


def _beside_the_split(x: Sharded, reduction: Reduction, axes: Axes, keepdims: bool) -> Sharded:
    axis = x.placement.axis
    placement = x.placement.on(axis if keepdims else axis - len([n for n in axes if n < axis]))
    return x._with(reduction(x.local, axes, keepdims), placement)


def total(x: Sharded, dim: Ints | None = None, keepdims: bool = False) -> Sharded:
    axes = _axes("sum", x, dim)
    if x.placement.splits(*axes):
        return x._with(x.local.sum(axes, keepdims), partial_sum)
    # The parts of an integer may wrap where a wider total would not.
    return _beside_the_split(x if x.dtype.is_float() else x._summed(), ops.sum, axes, keepdims)


def mean(x: Sharded, dim: Ints | None = None, keepdims: bool = False) -> Sharded:
    axes, dtype = _axes("mean", x, dim), str(x.dtype)
    if not x.placement.splits(*axes):
        return _beside_the_split(x if x.dtype.is_float() else x._summed(), ops.mean, axes, keepdims)
    own = x.local.cast(working_float(dtype)).sum(axes, keepdims)
    count = math.prod(x.shape[axis] for axis in axes)
    return x._with((own / count).cast(float_for(dtype)), partial_sum)


def _of_each_rank(own: Var) -> Var:
    return own.unsqueeze(0).mpi_all_gather(0, [1] * job.peers)


def prod(x: Sharded, dim: Ints | None = None, keepdims: bool = False) -> Sharded:
    axes = _axes("prod", x, dim)
    if not x.placement.splits(*axes):
        return _beside_the_split(x._summed(), ops.prod, axes, keepdims)
    return x._with(_of_each_rank(x.local.prod(axes, keepdims)).prod(0), broadcast)


class _Winner(ops.Function):
    """`best`, whose gradient goes to the `values` in these `shares`."""

    def execute(self, best: Var, values: Var, shares: Var) -> Var:
        self.shares = shares
        return best

    def grad(self, dout: Var) -> tuple[None, Var, None]:
        return None, dout * self.shares, None


def _matches(x: Var, best: Var) -> Var:
    return ops.logical_or(x == best, x != x)


def _extreme(name: str, x: Sharded, dim: Ints | None, keepdims: bool) -> Sharded:
    axes, reduction = _axes(name, x, dim), getattr(ops, name)
    if not x.placement.splits(*axes):
        return _beside_the_split(x._summed(), reduction, axes, keepdims)
    if 0 in (x.shape[axis] for axis in axes):
        raise ShapeError(f"{name} of no elements: axes {list(axes)} of shape {list(x.shape)}")
    is_empty = not x.placement.own
    # A rank with no elements gives a zero, which is left out below.
    own = (ops.sum if is_empty else reduction)(x.local, axes, True).cast(x.dtype)
    present = [rank for rank, size in enumerate(x.placement.sizes) if size]
    rows = ops.array(present, device=placement_of(own))
    values = _of_each_rank(own)[rows]
    best = reduction(values, 0)
    if x.dtype.is_float() and not values.is_stop_grad():
        # Equal elements share the gradient, wherever they are.
        with ops.no_grad():
            ties = _of_each_rank(_matches(x.local, best).sum(axes, True))[rows]
            shares = (ties / ties.sum(0, True)).cast(x.dtype)
        best = _Winner.apply(best.detach(), values, shares)
    kept = [extent for axis, extent in enumerate(best.shape) if keepdims or axis not in axes]
    return x._with(best.reshape(kept or [1]), broadcast)


def largest(x: Sharded, dim: Ints | None = None, keepdims: bool = False) -> Sharded:
    return _extreme("max", x, dim, keepdims)


def smallest(x: Sharded, dim: Ints | None = None, keepdims: bool = False) -> Sharded:
    return _extreme("min", x, dim, keepdims)


def variance(
    x: Sharded, dim: Ints | None = None, unbiased: bool = False, keepdims: bool = False
) -> Sharded:
    axes, x = _axes("var", x, dim), x._summed()
    count = math.prod(x.shape[axis] for axis in axes)
    return total((x - mean(x, axes, True)).sqr(), axes, keepdims) / (count - bool(unbiased))


def _shifted(x: Sharded, axes: Axes) -> tuple[Sharded, Sharded]:
    """A shift that keeps the exponentials finite, and `x` less that."""
    with ops.no_grad():
        top = largest(x.detach(), axes, True)
        shift = elementwise(lambda v: ops.ternary(v.isfinite(), v, 0.0), top)
    return shift, x - shift


def logsumexp(x: Sharded, dim: Ints | None = None, keepdims: bool = False) -> Sharded:
    axes = _axes("logsumexp", x, dim)
    if not x.placement.splits(*axes):
        return _beside_the_split(x._summed(), ops.logsumexp, axes, keepdims)
    shift, shifted = _shifted(x, axes)
    kept = total(shifted.exp(), axes, True).log() + shift
    return kept if keepdims else total(kept, axes)


def _normalised(x: Sharded, dim: Ints | None, is_log: bool) -> Sharded:
    axes = _axes("softmax", x, dim)
    if not x.placement.splits(*axes):
        x = x._summed()
        placement: Placement = x.placement
        return x._with((local_log_softmax if is_log else local_softmax)(x.local, axes), placement)
    _, shifted = _shifted(x, axes)
    powers = shifted.exp()
    sums = total(powers, axes, True).to(broadcast)
    return shifted - sums.log() if is_log else powers / sums


def softmax(x: Sharded, dim: Ints | None = None) -> Sharded:
    return _normalised(x, dim, is_log=False)


def log_softmax(x: Sharded, dim: Ints | None = None) -> Sharded:
    return _normalised(x, dim, is_log=True)
