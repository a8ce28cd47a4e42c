"""The chamfer loss."""

from __future__ import annotations

from jtvm import ops
from jtvm.loss3d.arguments import check_settings, point_clouds, reduced
from jtvm.nn import Module
from jtvm.ops.neighbours import squared_distances, squared_distances_to
from jtvm.var import Var
from jtvm.var.operands import Operand

# Distances are computed twice and never stored, and two kernels may round them differently.
_SLACK = {"float32": 1 + 2.0**-21, "float64": 1 + 2.0**-50}


def chamfer_loss(
    pc1: Operand,
    pc2: Operand,
    reduction: str | None = "mean",
    dims: str = "BNC",
    bidirectional: bool = False,
) -> Var:
    """The distance from each point of `pc1` to the nearest of `pc2`.

    If `bidirectional`, the loss from `pc2` to `pc1` is added.
    """
    check_settings("chamfer_loss", reduction, dims)
    a, b = point_clouds("chamfer_loss", pc1, pc2, dims)
    loss = reduced(_distances_to_nearest(a, b), reduction)
    return loss + reduced(_distances_to_nearest(b, a), reduction) if bidirectional else loss


def _distances_to_nearest(a: Var, b: Var) -> Var:
    with ops.no_grad():
        table = squared_distances(a, b)
        is_nearest = (table <= table.min(2, keepdims=True) * _SLACK[str(a.dtype)]) | table.isnan()
        nearest = ops.ternary(is_nearest, table.index(2), b.shape[1]).min(2, keepdims=True)
    squares = squared_distances_to(a, b, nearest).squeeze(2)
    # Where two points meet, the root has no slope.
    is_zero = squares == 0
    return ops.ternary(is_zero, 0, ops.ternary(is_zero, 1, squares).sqrt())


class ChamferLoss(Module):
    """`chamfer_loss` as a layer."""

    def __init__(
        self, reduction: str | None = "mean", dims: str = "BNC", bidirectional: bool = False
    ) -> None:
        check_settings("ChamferLoss", reduction, dims)
        self.reduction = reduction
        self.dims = dims
        self.bidirectional = bidirectional

    def execute(self, pc1: Operand, pc2: Operand) -> Var:
        return chamfer_loss(pc1, pc2, self.reduction, self.dims, self.bidirectional)
