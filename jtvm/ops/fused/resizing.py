"""Resizing images, one axis after another. Positions are exact fractions of integers."""

from __future__ import annotations

from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from jtvm.graph import elementwise as ew
from jtvm.graph.indexing import IndexMap, index_map, reindex
from jtvm.graph.macros import macro
from jtvm.graph.node import Node
from jtvm.graph.shapes import broadcast, reduce, reshape
from jtvm.graph.sources import OP_CACHE_SIZE, index
from jtvm.ir import expr
from jtvm.ir.dtypes import Shape
from jtvm.ir.expr import Expr
from jtvm.ops.fused.padding import clamped
from jtvm.ops.fused.precision import float_operands
from jtvm.ops.fused.taps import NEAREST, tap_offset, tap_weights
from jtvm.var import Var, wrap
from jtvm.var.handle import keep
from jtvm.var.operands import as_node


class Ruler(NamedTuple):
    """Output `i` of `extent` lies at `(i * step + start) / unit` among the input's pixels."""

    extent: int
    step: int
    start: int
    unit: int

    @classmethod
    def of(cls, extent: int, step: Fraction, start: Fraction) -> Ruler:
        unit = step.denominator * (start * step.denominator).denominator
        return cls(extent, int(step * unit), int(start * unit), unit)

    def pixel(self, place: Expr) -> Expr:
        return (place * self.step + self.start) // self.unit

    def remainder(self, place: Expr) -> Expr:
        return (place * self.step + self.start) % self.unit


def resized(x: Var, rulers: tuple[Ruler, ...], taps: int) -> Var:
    """`[N, C, ...]` read where the rulers say. Beyond its edge an image repeats the edge."""
    if taps == NEAREST:
        return wrap(_nearest_pixels(as_node(x), rulers))
    nodes, dtype = float_operands(x)
    return wrap(ew.cast(_interpolate(nodes, rulers, taps), dtype))


def _nearest_pixels(x: Node, rulers: tuple[Ruler, ...]) -> Node:
    sides = list(zip(x.shape[2:], rulers, strict=True))
    if any(ruler != (extent * ruler.unit, 1, 0, ruler.unit) for extent, ruler in sides):
        picked = reindex(x, _nearest(x.shape, rulers))
        # A convolution would be slow to read through the divisions in these indices.
        keep(picked)
        return picked
    # Whole factors are a broadcast, whose gradient is a plain sum and no scatter.
    blocks = (*x.shape[:2], *(n for extent, ruler in sides for n in (extent, ruler.unit)))
    repeated = broadcast(x, blocks, tuple(range(3, len(blocks), 2)))
    return reshape(repeated, (*x.shape[:2], *(ruler.extent for ruler in rulers)))


@lru_cache(OP_CACHE_SIZE)
def _nearest(images: Shape, rulers: tuple[Ruler, ...]) -> IndexMap:
    domain = (*images[:2], *(ruler.extent for ruler in rulers))
    axes = expr.axes_of(domain)
    pixel = map(clamped, map(Ruler.pixel, rulers, axes[2:]), images[2:])
    return index_map(domain, images, (*axes[:2], *pixel))


@macro
def _interpolate(rulers: tuple[Ruler, ...], taps: int, x: Node) -> Node:
    y = reshape(x, x.shape)
    for axis, ruler in reversed(list(enumerate(rulers, 2))):
        if ruler != (x.shape[axis], 1, 0, 1):
            y = _along(y, axis, ruler, taps)
    return y


def _along(x: Node, axis: int, ruler: Ruler, taps: int) -> Node:
    shape = (*x.shape[:axis], ruler.extent, *x.shape[axis + 1 :])
    domain = (*shape, taps)
    *axes, tap = expr.axes_of(domain)
    axes[axis] = clamped(ruler.pixel(axes[axis]) + tap_offset(tap, taps), x.shape[axis])
    remainders = index(ruler.remainder(expr.axis(0, ruler.extent)), (ruler.extent,), "int64")
    weights = tap_weights(ew.scale(ew.cast(remainders, x.dtype), 1 / ruler.unit), taps)
    spread = broadcast(weights, domain, tuple(n for n in range(len(shape)) if n != axis))
    terms = ew.mul(reindex(x, index_map(domain, x.shape, tuple(axes))), spread)
    return reduce("add", terms, (len(shape),), shape)
