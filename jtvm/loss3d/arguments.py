"""The arguments that the losses between point clouds share."""

from __future__ import annotations

from jtvm.errors import ArgumentError, ShapeError
from jtvm.ops.neighbours import clouds
from jtvm.var import Var, as_var
from jtvm.var.operands import Operand


def check_settings(name: str, reduction: str | None, dims: str) -> None:
    if reduction not in ("mean", "sum", "none", None):
        raise ArgumentError(f'{name}: reduction is "mean", "sum" or None, not {reduction!r}')
    if dims not in ("BNC", "BCN"):
        raise ArgumentError(f'{name}: dims is "BNC" or "BCN", not {dims!r}')


def point_clouds(name: str, pc1: Operand, pc2: Operand, dims: str) -> tuple[Var, Var]:
    """Both as `[batch, points, coordinates]`."""
    given = as_var(pc1, pc2), as_var(pc2, pc1)
    a, b = clouds(name, *(x.transpose(1, 2) if dims == "BCN" and x.ndim == 3 else x for x in given))
    if 0 in (a.shape[1], b.shape[1]):
        raise ShapeError(f"{name}: a cloud has no points: {given[0].shape} and {given[1].shape}")
    return a, b


def reduced(losses: Var, reduction: str | None) -> Var:
    if reduction == "mean":
        return losses.mean()
    return losses.sum() if reduction == "sum" else losses
