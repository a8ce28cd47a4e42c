"""Padding with a number, or with elements of the input."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from jtvm.errors import ArgumentError, DTypeError, ShapeError
from jtvm.graph.autodiff import Gradients, composite
from jtvm.graph.indexing import ASSIGN, IndexMap, index_map, reindex, scatter
from jtvm.graph.node import Node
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
    if mode != "constant" and min(margins, default=0) >= 0 and any(margins):
        frame = _frame(node.shape, margins, mode)
        return wrap(composite(partial(_framed, frame), partial(_gradient, frame), node))
    padded = reindex(node, _padded(node.shape, margins, mode), fitted(number, node.dtype))
    if mode != "constant":
        # A convolution that read through these indices would take three times as long.
        keep(padded)
    return wrap(padded)


class _Frame(NamedTuple):
    """A padding in parts. The middle is copied in vectors, and only the margins one by one."""

    with_zeros: IndexMap
    middle: IndexMap
    # For each padded axis: where its margins lie in the result, and where they come from.
    margins: tuple[tuple[IndexMap, IndexMap], ...]


@lru_cache(OP_CACHE_SIZE)
def _frame(shape: Shape, padding: tuple[int, ...], mode: str) -> _Frame:
    whole = _padded(shape, padding, mode)
    leading = (0,) * (len(shape) - len(padding) // 2) + padding[-2::-2]

    def inside(axes: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(axis + before for axis, before in zip(axes, leading, strict=False))

    margins = []
    for n, extent in enumerate(shape):
        if width := whole.domain[n] - extent:
            # A corner belongs to the first of its axes.
            domain = (*shape[:n], width, *whole.domain[n + 1 :])
            axes = expr.axes_of(domain)
            is_before = expr.less(axes[n], expr.const(leading[n]))
            across = expr.select(is_before, axes[n], axes[n] + extent)
            place = (*inside(axes[:n]), across, *axes[n + 1 :])
            source = tuple(index.substitute(place) for index in whole.indices)
            margins.append(
                (index_map(domain, whole.domain, place), index_map(domain, shape, source))
            )
    middle = index_map(shape, whole.domain, inside(expr.axes_of(shape)))
    return _Frame(_padded(shape, padding, "constant"), middle, tuple(margins))


def _framed(frame: _Frame, x: Node) -> tuple[Node, tuple[Node, ...]]:
    padded = reindex(x, frame.with_zeros, fitted(0, x.dtype))
    for place, source in frame.margins:
        padded = scatter(ASSIGN, padded, reindex(x, source), place)
    return padded, ()


def _gradient(
    frame: _Frame, dout: Node, kept: tuple[Node, ...], wanted: Sequence[bool]
) -> Gradients:
    gradient = reindex(dout, frame.middle)
    for place, source in frame.margins:
        gradient = scatter("add", gradient, reindex(dout, place), source)
    return (gradient,)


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
