"""Pooling: a view `[N, C, *places, *window]` of the windows, reduced over the window's axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache, partial

from jtvm.errors import ArgumentError, ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph.autodiff import Gradients, composite
from jtvm.graph.indexing import (
    ASSIGN,
    IndexMap,
    check_range,
    index_map,
    reindex,
    reindex_reduce,
    scatter,
)
from jtvm.graph.node import Node
from jtvm.graph.shapes import broadcast, reduce, reshape
from jtvm.graph.sources import OP_CACHE_SIZE, index, literal, literal_like
from jtvm.ir import expr
from jtvm.ir.dtypes import Shape, identity_of
from jtvm.ir.expr import Expr
from jtvm.ops.fused.precision import float_operands
from jtvm.ops.fused.windows import Padding, Sides, Size, Window, check_images, window
from jtvm.settings import flags
from jtvm.var import Var, wrap
from jtvm.var.operands import as_node

# The extents of a result. None keeps that of the input.
OutputSize = tuple[int | None, ...]


def pooling_window(
    name: str,
    size: Size,
    stride: Size | None,
    padding: Padding,
    dilation: Size | None,
    extents: Sides,
) -> Window:
    """The stride defaults to the window's size."""
    stride = size if stride is None else stride
    sliding = window(name, size, stride, padding, 1 if dilation is None else dilation, extents)
    if any(2 * margin > sliding.span(side) for side, margin in enumerate(sliding.padding)):
        raise ArgumentError(f"{name}: padding {padding} is more than half the window of {size}")
    return sliding


@lru_cache(OP_CACHE_SIZE)
def sliding_windows(name: str, images: Shape, sliding: Window, ceil_mode: bool) -> IndexMap:
    domain = (*images[:2], *sliding.places(name, images, ceil_mode), *sliding.size)
    axes, rank = expr.axes_of(domain), len(images)
    return index_map(domain, images, (*axes[:2], *sliding.pixels(axes[2:rank], axes[rank:])))


@lru_cache(OP_CACHE_SIZE)
def _window_axes(domain: Shape) -> tuple[int, ...]:
    return tuple(range(len(domain) // 2 + 1, len(domain)))


def _fold(combine: str, windows: Node) -> Node:
    axes = _window_axes(windows.shape)
    return reduce(combine, windows, axes, windows.shape[: axes[0]])


def _spread(x: Node, domain: Shape) -> Node:
    return broadcast(x, domain, _window_axes(domain))


def extreme_pool(x: Var, combine: str, mapping: IndexMap) -> Var:
    """The "maximum" or "minimum" of each window. The first element that wins gets the gradient."""
    images = as_node(x)
    if flags.no_grad or images.tape is None:
        return wrap(_fold(combine, _padded_windows(combine, mapping, images)))
    forward, backward = partial(_extreme, combine, mapping), partial(_extreme_gradient, mapping)
    return wrap(composite(forward, backward, images))


def extreme_pixels(x: Var, combine: str, mapping: IndexMap) -> Var:
    """The row-major position, in its image, of the first element that wins each window."""
    images = as_node(x)
    windows = _padded_windows(combine, mapping, images)
    pixel, beyond = expr.flatten(mapping.indices[2:], images.shape[2:]), math.prod(images.shape[2:])
    # The padding can tie with the winner, and must then come last.
    numbers = expr.select(mapping.valid, pixel, expr.const(beyond))
    return wrap(_first_winner(windows, _fold(combine, windows), numbers, beyond))


def _padded_windows(combine: str, mapping: IndexMap, images: Node) -> Node:
    return reindex(images, mapping, identity_of(combine, images.dtype))


@lru_cache(OP_CACHE_SIZE)
def _position_in_window(domain: Shape) -> Expr:
    return expr.position_among(_window_axes(domain), domain)


def _first_winner(windows: Node, best: Node, numbers: Expr, beyond: int) -> Node:
    """The least of `numbers` among the elements that equal the best, or are NaN."""
    ties = ew.binary("equal", windows, _spread(best, windows.shape))
    wins = ew.binary("logical_or", ties, ew.is_nan(windows))
    numbered = index(numbers, windows.shape, "int32")
    return _fold("minimum", ew.select(wins, numbered, literal_like(beyond, numbered)))


def _extreme(combine: str, mapping: IndexMap, images: Node) -> tuple[Node, tuple[Node, ...]]:
    windows, domain = _padded_windows(combine, mapping, images), mapping.domain
    best, taps = _fold(combine, windows), math.prod(domain[len(images.shape) :])
    winner = _first_winner(windows, best, _position_in_window(domain), taps)
    # The padding ties with a window of infinities. Asking each tap whether it is inside costs more.
    if not (first := _first_inside(mapping)).is_const or first.const:
        winner = ew.binary("maximum", winner, index(first, winner.shape, "int32"))
    return best, (winner,)


@lru_cache(OP_CACHE_SIZE)
def _first_inside(mapping: IndexMap) -> Expr:
    """The position in each window of the first tap that is past the leading padding."""
    domain, rank = mapping.domain, len(mapping.target)
    places, sides = expr.axes_of(domain)[:rank], rank - 2
    taps = []
    for pixel in mapping.indices[2:]:
        start, second = (pixel.substitute([*places, *[expr.const(n)] * sides]) for n in (0, 1))
        step = max((second - start).const, 1)
        taps.append((expr.maximum(-start, expr.ZERO) + (step - 1)) // step)
    return expr.flatten(taps, domain[rank:])


def _extreme_gradient(
    mapping: IndexMap, dout: Node, kept: tuple[Node, ...], wanted: Sequence[bool]
) -> Gradients:
    (winner,), domain = kept, mapping.domain
    positions = index(_position_in_window(domain), domain, "int32")
    won = ew.binary("equal", positions, _spread(winner, domain))
    return (reindex_reduce("add", ew.masked(won, _spread(dout, domain)), mapping),)


def average_pool(
    x: Var, mapping: IndexMap, sliding: Window, count_include_pad: bool, divisor: int | None
) -> Var:
    """The mean of each window. What overhangs the padding never counts."""
    (images,), dtype = float_operands(x)
    counts = expr.const(divisor) if divisor else _counts(mapping, sliding, count_include_pad)
    return wrap(ew.cast(_average(images, mapping, counts), dtype))


@lru_cache(OP_CACHE_SIZE)
def _counts(mapping: IndexMap, sliding: Window, count_include_pad: bool) -> Expr:
    """How many elements of each window count, over the axes of the result."""
    count, places = expr.const(1), expr.axes_of(mapping.domain)[2:]
    for side, extent in enumerate(mapping.target[2:]):
        first = -sliding.padding[side] if count_include_pad else 0
        limit = extent + sliding.trailing[side] if count_include_pad else extent
        start = sliding.pixel(side, places[side], 0)
        end = expr.minimum(start + sliding.size[side], expr.const(limit))
        count *= end - expr.maximum(start, expr.const(first))
    return count


def _average(images: Node, mapping: IndexMap, counts: Expr) -> Node:
    total = _fold("add", reindex(images, mapping))
    if counts.is_const:
        return ew.scale(total, 1 / counts.const)
    return ew.div(total, ew.cast(index(counts, total.shape, "int32"), total.dtype))


def adaptive_average_pool(name: str, x: Var, size: OutputSize) -> Var:
    (images,), dtype = float_operands(x)
    shape = images.shape
    mapping, counts = adaptive_windows(name, shape, size)
    result = mapping.domain[: len(shape)]
    if math.prod(result[2:]) == 1:
        total = reduce("add", images, tuple(range(2, len(shape))), result)
        mean = ew.mul(total, literal(1 / math.prod(shape[2:]), total.shape, total.dtype))
    else:
        mean = _average(images, mapping, counts)
    return wrap(ew.cast(mean, dtype))


@lru_cache(OP_CACHE_SIZE)
def adaptive_windows(name: str, images: Shape, size: OutputSize) -> tuple[IndexMap, Expr]:
    """Windows as large as the largest, of which the surplus is masked, and their true sizes.

    Window `i` of `n` has the inputs from `floor(i * H / n)` up to `ceil((i + 1) * H / n)`.
    """
    check_images(name, images, len(size))
    if 0 in images[2:]:
        raise ShapeError(f"{name}: the input of shape {list(images)} has no pixels")
    sides = [(extent, n or extent) for extent, n in zip(images[2:], size, strict=True)]
    largest = [max(-(-(i + 1) * e // n) - i * e // n for i in range(n)) for e, n in sides]
    domain = (*images[:2], *(n for _, n in sides), *largest)
    axes, rank = expr.axes_of(domain), len(images)
    pixel, inside, count = [], [], expr.const(1)
    for (extent, n), place, offset in zip(sides, axes[2:rank], axes[rank:], strict=True):
        start = place * extent // n
        length = (place * extent + (extent + n - 1)) // n - start
        pixel.append(start + offset)
        inside.append(expr.less(offset, length))
        count *= length
    return index_map(domain, images, (*axes[:2], *pixel), expr.all_of(inside)), count


def unpool(name: str, x: Var, indices: Var, extents: Sides) -> Var:
    """Images of zeros with each value at its index, as `extreme_pixels` numbers them."""
    values, numbers = as_node(x), as_node(indices)
    shape = values.shape
    if numbers.shape != shape:
        raise ShapeError(f"{name}: the indices need shape {list(shape)}, not {list(numbers.shape)}")
    flat, axes = (*shape[:2], math.prod(extents)), expr.axes_of(shape)
    numbers = check_range(numbers, 0, flat[2] - 1, f"an output of size {list(extents)} in {name}")
    mapping = index_map(shape, flat, (*axes[:2], expr.lookup(0, axes)))
    placed = scatter(ASSIGN, literal(0, flat, values.dtype), values, mapping, (numbers,))
    return wrap(reshape(placed, (*shape[:2], *extents)))
