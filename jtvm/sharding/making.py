"""Sharded tensors from Vars, and their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import overload

from jtvm import ops
from jtvm.backends.ranks.job import job
from jtvm.errors import DTypeError, ShapeError
from jtvm.runtime.collectives import tell
from jtvm.sharding.placements import Placement, broadcast, checked, fitted, partial_sum, split
from jtvm.sharding.tensor import Sharded
from jtvm.var import as_var
from jtvm.var.arguments import as_axis
from jtvm.var.operands import Operand


def shard(x: Operand, placement: Placement = broadcast) -> Sharded:
    """The tensor `x`, which must be the same on all ranks. It exchanges nothing."""
    whole = as_var(x)
    return Sharded(whole, broadcast, tuple(whole.shape)).to(placement)


def from_local(x: Operand, placement: Placement) -> Sharded:
    """The tensor of which `x` is this rank's part.

    For a `split` without sizes, the ranks tell each other theirs.
    """
    local = as_var(x)
    shape = list(local.shape)
    if not checked(placement).is_split:
        if placement == partial_sum and local.dtype == "bool":
            raise DTypeError("a partial_sum has numbers, and not bools")
        return Sharded(local, placement, tuple(shape))
    axis = as_axis("from_local", placement.axis, tuple(shape))
    own, others = shape[axis], [*shape[:axis], "*", *shape[axis + 1 :]]
    what = f"from_local of {local.dtype}[{', '.join(map(str, others))}]"
    sizes = placement.sizes or tell(what, own)
    shape[axis] = sum(sizes)
    placement = fitted(split(axis, sizes), tuple(shape))
    if len(placement.own) != own:
        raise ShapeError(f"from_local: rank {job.rank} has {own}, but the sizes are {list(sizes)}")
    return Sharded(local, placement, tuple(shape))


@overload
def grad(loss: Sharded, targets: Sharded, retain_graph: bool = True) -> Sharded: ...
@overload
def grad(loss: Sharded, targets: Sequence[Sharded], retain_graph: bool = True) -> list[Sharded]: ...
def grad(
    loss: Sharded, targets: Sharded | Sequence[Sharded], retain_graph: bool = True
) -> Sharded | list[Sharded]:
    """As `jt.grad`, of the whole tensors.

    The gradient of a split is split alike. `broadcast` and `partial_sum` give each other.
    """
    if not isinstance(targets, Sequence):
        return grad(loss, [targets], retain_graph)[0]
    for tensor in (loss, *targets):
        if not isinstance(tensor, Sharded):
            raise DTypeError(f"sharding.grad takes Sharded tensors, not a {type(tensor).__name__}")
    # `jt.grad` differentiates the sum of all ranks' losses.
    with ops.enable_grad():
        own = loss.local / job.peers if loss.placement == broadcast else loss.local
    found = ops.grad(own, [target.local for target in targets], retain_graph)
    opposite = {broadcast: partial_sum, partial_sum: broadcast}
    return [
        Sharded(gradient, opposite.get(target.placement, target.placement), target.shape)
        for gradient, target in zip(found, targets, strict=True)
    ]
