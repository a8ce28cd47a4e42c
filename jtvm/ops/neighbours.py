"""Distances between two batches of points, each `[batch, points, coordinates]`, and `knn`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jtvm.errors import ArgumentError, ShapeError
from jtvm.ops.gradients import no_grad
from jtvm.var.arguments import integer
from jtvm.var.operands import Operand, as_var
from jtvm.var.promotion import common_dtype, working_float

if TYPE_CHECKING:
    from jtvm.var.variable import Var

_MOST_UNROLLED_COORDINATES = 4


def knn(unknown: Operand, known: Operand, k: int) -> tuple[Var, Var]:
    """`(squared distances, indices)` of each unknown point's `k` nearest known ones, in order."""
    points, others = clouds("knn", unknown, known)
    count = integer(k, "knn: k")
    if not 0 <= count <= others.shape[1]:
        raise ArgumentError(f"knn: k is {count}, but there are {others.shape[1]} known points")
    with no_grad():
        indices = squared_distances(points, others).topk(count, largest=False)[1]
    return squared_distances_to(points, others, indices), indices


def clouds(name: str, first: Operand, second: Operand) -> tuple[Var, Var]:
    """Both, checked and in the float dtype in which their distances are computed."""
    a, b = as_var(first, second), as_var(second, first)
    if not a.ndim == b.ndim == 3 or (a.shape[0], a.shape[2]) != (b.shape[0], b.shape[2]):
        raise ShapeError(
            f"{name} takes two [batch, points, coordinates] that differ only in their points, "
            f"not {list(a.shape)} and {list(b.shape)}"
        )
    dtype = working_float(common_dtype(a._node.dtype, b._node.dtype))
    return a.cast(dtype), b.cast(dtype)


def squared_distances(a: Var, b: Var) -> Var:
    """`[batch, points of a, points of b]`, from differences: a product would lose the near ones."""
    coordinates = a.shape[2]
    if not 0 < coordinates <= _MOST_UNROLLED_COORDINATES:
        return (a.unsqueeze(2) - b.unsqueeze(1)).sqr().sum(3)
    # With no reduction of its own, the table is computed inside its reader and never stored.
    pairs = zip(a.split(1, 2), b.transpose(1, 2).split(1, 1), strict=True)
    first, *others = ((column - row).sqr() for column, row in pairs)
    return sum(others, first)


def squared_distances_to(a: Var, b: Var, indices: Var) -> Var:
    """From each point of `a` to those of `b` that its row of `indices` names."""
    shape = [*indices.shape, b.shape[2]]
    chosen = b.reindex(shape, ["i0", "@e0(i0, i1, i2)", "i3"], extras=[indices])
    return (a.unsqueeze(2) - chosen).sqr().sum(3)
