"""The earth mover's distance, by the approximate matching of Fan, Su and Guibas."""

from __future__ import annotations

from typing import Any

from jtvm import ops
from jtvm.loss3d.arguments import check_settings, point_clouds, reduced
from jtvm.nn import Module
from jtvm.ops.neighbours import squared_distances
from jtvm.var import Var
from jtvm.var.operands import Operand

# In each round, a point's interest in another falls off so fast with their squared distance.
_SHARPNESSES = (*(4.0**power for power in range(7, -2, -1)), 0.0)
_TINY = 1e-9


def earth_mover_distance(
    pc1: Operand, pc2: Operand, reduction: str | None = "mean", dims: str = "BNC"
) -> Var:
    """For each pair of clouds, the sum of the squared distances between matched points.

    The matching suits clouds of about unit size, and counts as a constant in the gradient.
    """
    check_settings("earth_mover_distance", reduction, dims)
    costs = squared_distances(*point_clouds("earth_mover_distance", pc1, pc2, dims))
    with ops.no_grad():
        flows = _matching(costs)
    return reduced((flows * costs).sum([1, 2]), reduction)


def _matching(costs: Var) -> Var:
    """Points offer what they have left to ever farther ones, which take what they have room for."""
    _, senders, receivers = costs.shape
    supply = ops.full_like(costs[:, :, :1], max(receivers // senders, 1))
    room = ops.full_like(costs[:, :1], max(senders // receivers, 1))
    flows = ops.zeros_like(costs)
    for sharpness in _SHARPNESSES:
        interest = (costs * -sharpness).exp() * room
        offers = interest * (supply / (interest.sum(2, keepdims=True) + _TINY))
        offered = offers.sum(1, keepdims=True)
        taken = offers * (room / (offered + _TINY)).minimum(1)
        flows = flows + taken
        supply = (supply - taken.sum(2, keepdims=True)).maximum(0)
        room = (room - offered).maximum(0)
    return flows


class EarthMoverDistance(Module):
    """`earth_mover_distance` as a layer. A call may give other settings, as in Jittor."""

    def __init__(self, reduction: str | None = "mean", dims: str = "BNC") -> None:
        check_settings("EarthMoverDistance", reduction, dims)
        self.reduction = reduction
        self.dims = dims

    def execute(self, pc1: Operand, pc2: Operand, *args: Any, **kwargs: Any) -> Var:
        own: list[tuple[str, Any]] = [("reduction", self.reduction), ("dims", self.dims)]
        return earth_mover_distance(pc1, pc2, *args, **(dict(own[len(args) :]) | kwargs))
