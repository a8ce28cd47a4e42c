"""The weights that an interpolation gives to the pixels around a point, along one axis."""

from __future__ import annotations

from jtvm.graph import elementwise as ew
from jtvm.graph.node import Node
from jtvm.graph.shapes import broadcast
from jtvm.graph.sources import index
from jtvm.ir import expr
from jtvm.ir.expr import Expr
from jtvm.ops.terms import Term, polynomial

NEAREST, LINEAR, CUBIC = 1, 2, 4
# The slope of the cubic kernel at a distance of one pixel, as in PyTorch and OpenCV.
_SLOPE = -0.75


def tap_offset(tap: Expr, taps: int) -> Expr:
    """How far a tap lies from the last pixel that is not beyond the point."""
    return tap - (taps - 1) // 2


def tap_weights(fraction: Node, taps: int) -> Node:
    """`[..., taps]`, for points that lie `fraction` beyond a pixel."""
    shape, last = (*fraction.shape, taps), len(fraction.shape)
    offset = ew.cast(index(tap_offset(expr.axis(last, taps), taps), shape, "int32"), fraction.dtype)
    beyond = ew.sub(broadcast(fraction, shape, (last,)), offset)
    # No `abs`: a point that is on a pixel still has the slope towards the next one.
    distance = ew.select(ew.compare("greater", offset, 0), ew.neg(beyond), beyond)
    if taps == LINEAR:
        return ew.one_minus(distance)
    near = polynomial([1, 0, -_SLOPE - 3, _SLOPE + 2], Term(distance)).node
    far = ew.scale(polynomial([-4, 8, -5, 1], Term(distance)).node, _SLOPE)
    is_near = ew.compare("less", ew.unary("abs", ew.plus(offset, -0.5)), 1)
    return ew.select(is_near, near, far)
