"""What moves one value towards another, as a moving average of weights does."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jtvm.errors import ShapeError
from jtvm.ops import arithmetic
from jtvm.ops.selection import ternary
from jtvm.var.arguments import broadcast_shapes
from jtvm.var.operands import Operand, as_var

if TYPE_CHECKING:
    from jtvm.var.variable import Var


def _times(y: Operand, alpha: float | None) -> Operand:
    if alpha is None:
        return y
    return y * alpha if isinstance(y, int | float) else arithmetic.multiply(y, alpha)


def add(x: Operand, y: Operand, *, alpha: float | None = None) -> Var:
    """`x + y`, or `x + alpha * y`."""
    return arithmetic.add(x, _times(y, alpha))


def subtract(x: Operand, y: Operand, *, alpha: float | None = None) -> Var:
    """`x - y`, or `x - alpha * y`."""
    return arithmetic.subtract(x, _times(y, alpha))


def lerp(x: Operand, end: Operand, weight: Operand) -> Var:
    """`x + weight * (end - x)`, counted from the nearer end, so that both ends are exact."""
    gap = arithmetic.subtract(end, x)
    if isinstance(weight, int | float):
        return gap * weight + x if weight < 0.5 else gap * (weight - 1) + end
    share = as_var(weight, gap)
    return ternary(share < 0.5, gap * share + x, gap * (share - 1) + end)


def copy_(x: Var, src: Operand, non_blocking: bool = False) -> Var:
    """Take the values of `src`. Unlike `assign`, it keeps the shape, dtype and device of `x`."""
    source, shape = as_var(src, x), tuple(x.shape)
    if broadcast_shapes("copy_", tuple(source.shape), shape) != shape:
        raise ShapeError(f"copy_: shape {list(source.shape)} does not fit into {list(shape)}")
    return x.assign(source.to(x).broadcast(shape).copy())
