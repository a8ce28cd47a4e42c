"""A rank's part of a tensor, and the conversions between placements.

Each is made of operators on the parts, so it has their gradients. Every rank takes the same
operators, even on an empty piece, or it would miss the collectives on the way back.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

from jtvm import ops
from jtvm.backends.ranks.job import job
from jtvm.errors import ArgumentError, DTypeError
from jtvm.ir.dtypes import Shape
from jtvm.sharding.placements import Placement, broadcast, checked, fitted, partial_sum
from jtvm.var import NanoString, Var, as_var
from jtvm.var.handle import InParts
from jtvm.var.operands import placement_of


@dataclass(eq=False, repr=False)
class Placed(InParts):
    """The part of `Sharded` that its operators are written against. `shape` is the whole's."""

    local: Var
    placement: Placement
    shape: Shape

    def __post_init__(self) -> None:
        if self.placement != broadcast:
            self.local._is_sharded = True

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A copy of a Var does not say that it is a part.
        vars(self).update(state)
        self.__post_init__()

    @property
    def dtype(self) -> NanoString:
        return self.local.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def to(self, placement: Placement) -> Self:
        """The same tensor in another placement. Every rank must call it."""
        source, target = self.placement, fitted(placement, self.shape)
        if source == target and placement.sizes in ((), source.sizes):
            return self
        if target == partial_sum and self.dtype == "bool":
            raise DTypeError("a partial_sum has numbers, and not bools")
        return type(self)(_converted(self.local, source, target), target, self.shape)

    def to_local(self, placement: Placement | None = None) -> Var:
        """This rank's Var, in that placement or in the present one."""
        return (self if placement is None else self.to(checked(placement))).local

    def _with(self, local: Var, placement: Placement) -> Self:
        """The tensor that has these parts."""
        shape = list(local.shape)
        if placement.is_split:
            shape[placement.axis] = sum(placement.sizes)
        return type(self)(local, placement, tuple(shape))

    def _lifted(self, operand: Any) -> Self:
        """Anything else is taken to be the same on all ranks."""
        if isinstance(operand, type(self)):
            return operand
        return self._with(as_var(operand, self.local), broadcast)

    def _summed(self) -> Self:
        """Fit for an operator that is not linear."""
        return self.to(broadcast) if self.placement == partial_sum else self

    def _as_parameter(self) -> Var:
        if self.placement == partial_sum:
            raise ArgumentError("a parameter is split or broadcast, and cannot be a partial_sum")
        return self.local

    def _as_loss(self) -> Var:
        """An optimizer differentiates the mean of the ranks' losses."""
        return self._with(self.local.sum(), _of_total(self.placement)).to_local(broadcast)


def _of_total(placement: Placement) -> Placement:
    return broadcast if placement == broadcast else partial_sum


def band(x: Var, axis: int, positions: range) -> Var:
    return x[(*[slice(None)] * axis, slice(positions.start, positions.stop))]


def padded(x: Var, axis: int, before: int, after: int, value: float = 0) -> Var:
    def block(extent: int) -> Var:
        shape = [*x.shape[:axis], extent, *x.shape[axis + 1 :]]
        return ops.full(shape, value, x.dtype, device=placement_of(x))

    return ops.concat([block(before), x, block(after)], axis)


def _converted(x: Var, source: Placement, target: Placement) -> Var:
    if source == broadcast:
        if target.is_split:
            return band(x, target.axis, target.own)
        is_first = ops.full((1,), job.place == 0, "bool", device=placement_of(x))
        return ops.ternary(is_first, x, ops.zeros_like(x))
    if source == partial_sum:
        if target.is_split:
            return x.mpi_reduce_scatter("add", target.axis, target.sizes)
        return x.mpi_all_reduce()
    if target == broadcast:
        return x.mpi_all_gather(source.axis, source.sizes)
    if target == partial_sum:
        return padded(x, source.axis, source.own.start, sum(source.sizes) - source.own.stop)
    if source.axis != target.axis:
        return x.mpi_all_to_all(target.axis, source.axis, target.sizes, source.sizes)
    sent, received = _overlaps(source.own, target.sizes), _overlaps(target.own, source.sizes)
    return x.mpi_all_to_all(source.axis, source.axis, sent, received)


def _overlaps(own: range, sizes: tuple[int, ...]) -> list[int]:
    """How many of these positions lie in each piece."""
    counts, start = [], 0
    for size in sizes:
        counts.append(len(range(max(start, own.start), min(start + size, own.stop))))
        start += size
    return counts
