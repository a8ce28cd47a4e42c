"""Padding, as one view of the input."""

from __future__ import annotations

from functools import lru_cache

from jtvm.errors import ArgumentError, DTypeError, ShapeError
from jtvm.graph.indexing import IndexMap, index_map, reindex
from jtvm.graph.sources import OP_CACHE_SIZE
from jtvm.ir import expr
from jtvm.ir.dtypes import Shape
from jtvm.ir.expr import Expr
from jtvm.var import Var, wrap
from jtvm.var.arguments import Ints, checked_shape, integers
from jtvm.var.handle import keep
from jtvm.var.operands import as_node, as_number, fitted

_MODES = ("constant", "reflect", "replicate", "circular")


def pad(
    x: Var,
    padding: Ints | None = None,
    mode: str = "constant",
    value: float | None = 0,
    *,
    pad: Ints | None = None,
) -> Var:
    """Add `padding = (left, right, top, bottom, ...)`, a pair for each axis from the last.

    A negative number crops. `pad` is PyTorch's name for `padding`.
    """
    if (padding is None) == (pad is None):
        raise ArgumentError("pad: give the padding once, as padding or as pad")
    if mode not in _MODES:
        raise ArgumentError(f"pad: mode is one of {', '.join(_MODES)}, not {mode!r}")
    number = 0 if value is None else as_number(value)
    if number is None:
        raise DTypeError(f"pad: value must be a number, not {value!r}")
    node = as_node(x)
    margins = integers(pad if padding is None else padding, "pad: the sizes of the padding")
    padded = reindex(node, _padded(node.shape, margins, mode), fitted(number, node.dtype))
    if mode != "constant":
        # A convolution that read through these indices would take three times as long.
        keep(padded)
    return wrap(padded)


def clamped(position: Expr, extent: int) -> Expr:
    return expr.minimum(expr.maximum(position, expr.ZERO), expr.const(extent - 1))


@lru_cache(OP_CACHE_SIZE)
def _padded(shape: Shape, margins: tuple[int, ...], mode: str) -> IndexMap:
    if len(margins) % 2 or len(margins) > 2 * len(shape):
        raise ShapeError(
            f"pad: the shape {list(shape)} takes up to {len(shape)} pairs, not {list(margins)}"
        )
    every = margins + (0,) * (2 * len(shape) - len(margins))
    sides = list(zip(shape, every[-2::-2], every[::-2], strict=True))
    for extent, before, after in sides:
        if problem := _problem(mode, extent, before, after):
            raise ShapeError(f"pad: {list(margins)} does not fit shape {list(shape)}; {problem}")
    domain = checked_shape("pad", tuple(map(sum, sides)))
    axes = expr.axes_of(domain)
    sources = (_source(mode, axis, *side) for axis, side in zip(axes, sides, strict=True))
    return index_map(domain, shape, tuple(sources))


def _left_by_cropping(extent: int, before: int, after: int) -> int:
    return extent + min(before, 0) + min(after, 0)


def _problem(mode: str, extent: int, before: int, after: int) -> str | None:
    left = _left_by_cropping(extent, before, after)
    if left < 0:
        return "it crops more than there is"
    if mode == "constant" or max(before, after) <= 0:
        return None
    if mode == "reflect" and max(before, after) >= extent:
        return "a reflection must be shorter than its axis"
    return None if (left if mode == "circular" else extent) else "there is nothing to repeat"


def _source(mode: str, place: Expr, extent: int, before: int, after: int) -> Expr:
    position = place - before
    if mode == "constant" or max(before, after) <= 0:
        return position
    if mode == "replicate":
        return clamped(position, extent)
    if mode == "reflect":
        return expr.minimum(expr.maximum(position, -position), 2 * (extent - 1) - position)
    cropped = max(-before, 0)
    return (position - cropped) % _left_by_cropping(extent, before, after) + cropped
