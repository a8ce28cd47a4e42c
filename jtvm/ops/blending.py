"""What moves one value towards another, as a moving average of weights does."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jtvm.errors import ShapeError
from jtvm.ops import arithmetic
from jtvm.ops.creation import cast
from jtvm.ops.selection import ternary
from jtvm.var.arguments import broadcast_shapes
from jtvm.var.handle import InParts
from jtvm.var.operands import Operand, as_node, as_var, operands_of

if TYPE_CHECKING:
    from jtvm.var.variable import Var


def _times(y: Operand, alpha: float | None, x: Operand) -> Operand:
    """In the dtype of `x + y`, since the product may not fit that of `y`."""
    if alpha is None:
        return y
    if isinstance(y, int | float):
        return y * alpha
    if not isinstance(y, InParts) and as_node(x).dtype != as_node(y).dtype:
        dtype = operands_of("add", x, y).dtype
        if dtype == "float16":
            # A scalar may fit only once it is multiplied.
            return cast(arithmetic.multiply(cast(y, "float32"), alpha), dtype)
        y = cast(y, dtype)
    return arithmetic.multiply(y, alpha)


def add(x: Operand, y: Operand, *, alpha: float | None = None) -> Var:
    """`x + y`, or `x + alpha * y`."""
    return arithmetic.add(x, _times(y, alpha, x))


def subtract(x: Operand, y: Operand, *, alpha: float | None = None) -> Var:
    """`x - y`, or `x - alpha * y`."""
    return arithmetic.subtract(x, _times(y, alpha, x))


def lerp(x: Operand, end: Operand, weight: Operand) -> Var:
    """`x + weight * (end - x)`, counted from the nearer end, so that both ends are exact."""
    gap = arithmetic.subtract(end, x)
    if not gap.dtype.is_float():
        # A difference of integers may wrap around.
        gap = arithmetic.subtract(arithmetic.multiply(end, 1.0), x)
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
