"""Pooling: a view `[N, C, OH, OW, KH, KW]` of the windows, reduced over its last two axes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial

from jtvm.errors import ArgumentError, ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph.autodiff import Gradients, composite
from jtvm.graph.indexing import IndexMap, index_map, reindex, reindex_reduce
from jtvm.graph.node import Node
from jtvm.graph.shapes import broadcast, reduce
from jtvm.graph.sources import OP_CACHE_SIZE, index, literal, literal_like
from jtvm.ir import expr
from jtvm.ir.dtypes import Shape, identity_of
from jtvm.ir.expr import Expr
from jtvm.ops.fused.precision import float_operands
from jtvm.ops.fused.windows import Pair, Size, Window, check_images, window
from jtvm.settings import flags
from jtvm.var import Var, wrap
from jtvm.var.operands import as_node

_WINDOW_AXES = (4, 5)


def pooling_window(
    name: str, size: Size, stride: Size | None, padding: Size, dilation: Size | None = None
) -> Window:
    """The stride defaults to the window's size."""
    stride = size if stride is None else stride
    sliding = window(name, size, stride, padding, 1 if dilation is None else dilation)
    if any(2 * sliding.padding[side] > sliding.span(side) for side in (0, 1)):
        raise ArgumentError(f"{name}: padding {padding} is more than half the window of {size}")
    return sliding


@lru_cache(OP_CACHE_SIZE)
def _windows(images: Shape, sliding: Window, ceil_mode: bool) -> IndexMap:
    domain = (*images[:2], *sliding.places("pool", images, ceil_mode), *sliding.size)
    sample, channel, row, column, down, across = expr.axes_of(domain)
    pixel = sliding.pixel(0, row, down), sliding.pixel(1, column, across)
    return index_map(domain, images, (sample, channel, *pixel))


def _fold(combine: str, windows: Node) -> Node:
    return reduce(combine, windows, _WINDOW_AXES, windows.shape[:4])


def extreme_pool(x: Var, combine: str, sliding: Window, ceil_mode: bool) -> Var:
    """The "maximum" or "minimum" of each window. The first element that wins gets the gradient."""
    images = as_node(x)
    mapping = _windows(images.shape, sliding, ceil_mode)
    if flags.no_grad or images.tape is None:
        return wrap(_fold(combine, _padded_windows(combine, mapping, images)))
    forward, backward = partial(_extreme, combine, mapping), partial(_extreme_gradient, mapping)
    return wrap(composite(forward, backward, images))


def extreme_pixels(x: Var, combine: str, sliding: Window, ceil_mode: bool) -> Var:
    """`row * W + column` of the first element that wins each window."""
    images = as_node(x)
    mapping = _windows(images.shape, sliding, ceil_mode)
    windows = _padded_windows(combine, mapping, images)
    height, width = images.shape[2:]
    pixel = expr.flatten(mapping.indices[2:], (height, width))
    # The padding can tie with the winner, and must then come last.
    numbers = expr.select(mapping.valid, pixel, expr.const(height * width))
    return wrap(_first_winner(windows, _fold(combine, windows), numbers, height * width))


def _padded_windows(combine: str, mapping: IndexMap, images: Node) -> Node:
    return reindex(images, mapping, identity_of(combine, images.dtype))


@lru_cache(OP_CACHE_SIZE)
def _position_in_window(domain: Shape) -> Expr:
    return expr.flatten(expr.axes_of(domain)[4:], domain[4:])


def _first_winner(windows: Node, best: Node, numbers: Expr, beyond: int) -> Node:
    """The least of `numbers` among the elements that equal the best, or are NaN."""
    ties = ew.binary("equal", windows, broadcast(best, windows.shape, _WINDOW_AXES))
    wins = ew.binary("logical_or", ties, ew.binary("not_equal", windows, windows))
    numbered = index(numbers, windows.shape, "int32")
    return _fold("minimum", ew.select(wins, numbered, literal_like(beyond, numbered)))


def _extreme(combine: str, mapping: IndexMap, images: Node) -> tuple[Node, tuple[Node, ...]]:
    windows, domain = _padded_windows(combine, mapping, images), mapping.domain
    best = _fold(combine, windows)
    return best, (_first_winner(windows, best, _position_in_window(domain), domain[4] * domain[5]),)


def _extreme_gradient(
    mapping: IndexMap, dout: Node, kept: tuple[Node, ...], wanted: Sequence[bool]
) -> Gradients:
    (winner,), domain = kept, mapping.domain
    positions = index(_position_in_window(domain), domain, "int32")
    won = ew.binary("equal", positions, broadcast(winner, domain, _WINDOW_AXES))
    return (reindex_reduce("add", ew.masked(won, broadcast(dout, domain, _WINDOW_AXES)), mapping),)


def average_pool(x: Var, sliding: Window, ceil_mode: bool, count_include_pad: bool) -> Var:
    """The mean of each window. What overhangs the padding never counts."""
    (images,), dtype = float_operands(x)
    mapping = _windows(images.shape, sliding, ceil_mode)
    counts = _counts(mapping, sliding, count_include_pad)
    return wrap(ew.cast(_average(images, mapping, counts), dtype))


@lru_cache(OP_CACHE_SIZE)
def _counts(mapping: IndexMap, sliding: Window, count_include_pad: bool) -> Expr:
    """How many elements of each window count, over the axes of the result."""
    count = expr.const(1)
    for side, place in enumerate(expr.axes_of(mapping.domain)[2:4]):
        margin = sliding.padding[side] if count_include_pad else 0
        start = sliding.pixel(side, place, 0)
        end = expr.minimum(
            start + sliding.size[side], expr.const(mapping.target[2 + side] + margin)
        )
        count *= end - expr.maximum(start, expr.const(-margin))
    return count


def _average(images: Node, mapping: IndexMap, counts: Expr) -> Node:
    total = _fold("add", reindex(images, mapping))
    if counts.is_const:
        return ew.scale(total, 1 / counts.const)
    return ew.div(total, ew.cast(index(counts, total.shape, "int32"), total.dtype))


def adaptive_average_pool(x: Var, size: tuple[int | None, int | None]) -> Var:
    """Output `i` of `n` is the mean of inputs `floor(i * H / n)` up to `ceil((i + 1) * H / n)`."""
    (images,), dtype = float_operands(x)
    check_images("adaptive pooling", images.shape)
    height, width = images.shape[2:]
    if not height * width:
        raise ShapeError(f"adaptive pooling: the input of shape {list(images.shape)} has no pixels")
    places = size[0] or height, size[1] or width
    if places == (1, 1):
        total = reduce("add", images, (2, 3), (*images.shape[:2], 1, 1))
        mean = ew.mul(total, literal(1 / (height * width), total.shape, total.dtype))
    else:
        mean = _average(images, *_adaptive_windows(images.shape, places))
    return wrap(ew.cast(mean, dtype))


@lru_cache(OP_CACHE_SIZE)
def _adaptive_windows(images: Shape, places: Pair) -> tuple[IndexMap, Expr]:
    """Windows as large as the largest, of which the surplus is masked, and their true sizes."""
    sides = list(zip(images[2:], places, strict=True))
    largest = [max(-(-(i + 1) * e // n) - i * e // n for i in range(n)) for e, n in sides]
    domain = (*images[:2], *places, *largest)
    axes = expr.axes_of(domain)
    pixel, inside, count = [], [], expr.const(1)
    for (extent, n), place, offset in zip(sides, axes[2:4], axes[4:], strict=True):
        start = place * extent // n
        length = (place * extent + (extent + n - 1)) // n - start
        pixel.append(start + offset)
        inside.append(expr.less(offset, length))
        count *= length
    return index_map(domain, images, (*axes[:2], *pixel), expr.all_of(inside)), count
