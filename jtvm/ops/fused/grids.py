"""Sampling images at the points of a grid, on which -1 and 1 are an image's edges."""

from __future__ import annotations

import itertools
from functools import reduce as folded

from jtvm.errors import ArgumentError, ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph.indexing import index_map, reindex
from jtvm.graph.macros import macro
from jtvm.graph.node import Node
from jtvm.graph.shapes import broadcast, reduce
from jtvm.graph.sources import index, literal_like
from jtvm.ir import expr
from jtvm.ops.fused.precision import float_operands
from jtvm.ops.fused.taps import CUBIC, LINEAR, NEAREST, tap_offset, tap_weights
from jtvm.var import Var, wrap
from jtvm.var.arguments import Ints, as_shape

_TAPS = {"nearest": NEAREST, "bilinear": LINEAR, "bicubic": CUBIC}
_PADDING_MODES = ("zeros", "border", "reflection")


def grid_sample(
    input: Var,
    grid: Var,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = False,
) -> Var:
    """`[N, C, H, W]` at the points `(x, y)` of `[N, OH, OW, 2]`, or the same with three axes.

    With `align_corners`, -1 and 1 are the centres of the corner pixels.
    """
    for argument, value, known in (
        ("mode", mode, tuple(_TAPS)),
        ("padding_mode", padding_mode, _PADDING_MODES),
    ):
        if value not in known:
            raise ArgumentError(
                f"grid_sample: {argument} is one of {', '.join(known)}, not {value!r}"
            )
    nodes, dtype = float_operands(input, grid)
    images, points = (node.shape for node in nodes)
    rank = len(images) - 2
    if rank not in (2, 3) or (len(points), points[0], points[-1]) != (rank + 2, images[0], rank):
        raise ShapeError(
            "grid_sample takes [N, C, H, W] with a grid [N, OH, OW, 2], or [N, C, D, H, W] with "
            f"[N, OD, OH, OW, 3], not {list(images)} with {list(points)}"
        )
    if 0 in images[2:]:
        raise ShapeError(f"grid_sample: the input of shape {list(images)} has no pixels")
    return wrap(ew.cast(_grid_sample(nodes, _TAPS[mode], padding_mode, bool(align_corners)), dtype))


def grid_sampler(X: Var, grid: Var, mode: str, padding_mode: str, align_corners: bool) -> Var:
    """`grid_sample`, with no defaults."""
    return grid_sample(X, grid, mode, padding_mode, align_corners)


@macro
def _grid_sample(taps: int, padding: str, aligned: bool, images: Node, grid: Node) -> Node:
    extents = images.shape[2:]
    positions = [
        _position(_column(grid, len(extents) - 1 - side), extent, aligned)
        for side, extent in enumerate(extents)
    ]
    if taps == CUBIC:
        return _cubic(images, positions, padding, aligned)
    # So few corners are written out, which leaves a map whose vectors run along the points.
    sides = [
        _neighbours(_padded(position, extent, padding, aligned), extent, taps)
        for position, extent in zip(positions, extents, strict=True)
    ]
    result = (*images.shape[:2], *grid.shape[1:-1])
    sample, channel, *point = expr.axes_of(result)
    lookups = (expr.lookup(side, (sample, *point)) for side in range(len(extents)))
    mapping = index_map(result, images.shape, (sample, channel, *lookups))
    terms = []
    for corner in itertools.product(*sides):
        pixels, weights = zip(*corner, strict=True)
        weight = broadcast(folded(ew.mul, weights), result, (1,))
        terms.append(ew.mul(reindex(images, mapping, 0, pixels), weight))
    return folded(ew.add, terms)


def _neighbours(position: Node, extent: int, taps: int) -> list[tuple[Node, Node]]:
    """The one or two pixels that count along an axis, each with its weight."""
    if taps == NEAREST:
        return [(_as_index(ew.round_to_even(position), extent), literal_like(1, position))]
    first = ew.unary("floor", position)
    beyond = ew.sub(position, first)
    return [
        (_as_index(first, extent), ew.one_minus(beyond)),
        (_as_index(ew.plus(first, 1), extent), beyond),
    ]


def _cubic(images: Node, positions: list[Node], padding: str, aligned: bool) -> Node:
    """It pads each of its taps, where the other modes pad the point."""
    result = (*images.shape[:2], *positions[0].shape[1:])
    domain = (*result, *(CUBIC,) * len(positions))
    tap_axes, axes = tuple(range(len(result), len(domain))), expr.axes_of(domain)
    point = (axes[0], *axes[2 : len(result)])
    pixels, lookups, factors = [], [], []
    for side, (position, extent) in enumerate(zip(positions, images.shape[2:], strict=True)):
        first = ew.unary("floor", position)
        pixels.append(_as_index(_padded(_around(first, CUBIC), extent, padding, aligned), extent))
        lookups.append(expr.lookup(side, (*point, axes[tap_axes[side]])))
        others = (1, *tap_axes[:side], *tap_axes[side + 1 :])
        factors.append(broadcast(tap_weights(ew.sub(position, first), CUBIC), domain, others))
    mapping = index_map(domain, images.shape, (*axes[:2], *lookups))
    terms = folded(ew.mul, factors, reindex(images, mapping, 0, tuple(pixels)))
    return reduce("add", terms, tap_axes, result)


def _column(x: Node, number: int) -> Node:
    """`x[..., number]`."""
    shape = x.shape[:-1]
    return reindex(x, index_map(shape, x.shape, (*expr.axes_of(shape), expr.const(number))))


def _position(coordinate: Node, extent: int, aligned: bool) -> Node:
    if aligned:
        return ew.scale(ew.plus(coordinate, 1), (extent - 1) / 2)
    return ew.plus(ew.scale(ew.plus(coordinate, 1), extent / 2), -0.5)


def _padded(position: Node, extent: int, padding: str, aligned: bool) -> Node:
    """The position inside the image that stands for this one. On an edge it has no gradient."""
    if padding == "zeros":
        return position
    margin = 0 if aligned else 0.5
    if padding == "reflection" and (span := extent - 1 + 2 * margin):
        period = literal_like(2 * span, position)
        phase = ew.binary("mod", ew.unary("abs", ew.plus(position, margin)), period)
        mirrored = ew.select(ew.compare("less", phase, span), phase, ew.sub(period, phase))
        position = ew.plus(mirrored, -margin)
    is_past = ew.compare("greater_equal", position, extent - 1)
    inside = ew.select(is_past, literal_like(extent - 1, position), position)
    return ew.masked_out(ew.compare("less_equal", position, 0), inside)


def _around(first: Node, taps: int) -> Node:
    shape, last = (*first.shape, taps), len(first.shape)
    offset = index(tap_offset(expr.axis(last, taps), taps), shape, "int32")
    return ew.add(broadcast(first, shape, (last,)), ew.cast(offset, first.dtype))


def _as_index(pixel: Node, extent: int) -> Node:
    """NaN, and whatever else lies outside, becomes -1 before it is an integer."""
    is_inside = ew.binary(
        "logical_and", ew.compare("greater_equal", pixel, 0), ew.compare("less", pixel, extent)
    )
    return ew.cast(ew.select(is_inside, pixel, literal_like(-1, pixel)), "int32")


def affine_grid(theta: Var, size: Ints, align_corners: bool | None = False) -> Var:
    """The grid of the points `theta @ (x, y, 1)`, for a result of `size = [N, C, H, W]`.

    `theta` is `[N, 2, 3]`, or `[N, 3, 4]` for `[N, C, D, H, W]`.
    """
    nodes, dtype = float_operands(theta)
    shape = as_shape("affine_grid", size)
    rank = len(shape) - 2
    if rank not in (2, 3) or nodes[0].shape != (shape[0], rank, rank + 1):
        raise ShapeError(
            "affine_grid takes [N, 2, 3] with a size [N, C, H, W], or [N, 3, 4] with "
            f"[N, C, D, H, W], not {list(nodes[0].shape)} with {list(shape)}"
        )
    return wrap(ew.cast(_affine_grid(nodes, shape[2:], bool(align_corners)), dtype))


@macro
def _affine_grid(extents: tuple[int, ...], aligned: bool, theta: Node) -> Node:
    rank = len(extents)
    shape, places = (theta.shape[0], *extents, rank), tuple(range(1, rank + 1))
    grid = broadcast(_column(theta, rank), shape, places)
    for axis, extent in enumerate(extents, 1):
        doubled = index(expr.axis(axis, extent) * 2 + (1 - extent), shape, "int32")
        coordinate = ew.scale(ew.cast(doubled, theta.dtype), 1 / max(extent - aligned, 1))
        slope = broadcast(_column(theta, rank - axis), shape, places)
        grid = ew.add(grid, ew.mul(slope, coordinate))
    return grid
