"""Convolution and its transpose, as sums of products of views."""

from __future__ import annotations

from functools import lru_cache

from jtvm.errors import ArgumentError, ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph.indexing import IndexMap, index_map, reindex, reindex_reduce
from jtvm.graph.node import Node
from jtvm.graph.shapes import broadcast, reduce, reshape, without
from jtvm.graph.sources import OP_CACHE_SIZE
from jtvm.ir import expr
from jtvm.ir.dtypes import Shape
from jtvm.ops.fused.linear import add_bias
from jtvm.ops.fused.precision import product_operands
from jtvm.ops.fused.windows import Pair, Size, Window, check_images, pair, window
from jtvm.var import Var, wrap


def conv2d(
    x: Var,
    weight: Var,
    bias: Var | None = None,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Var:
    """Cross-correlate `[N, C, H, W]` with filters `[O, C / groups, KH, KW]`."""
    nodes, dtype = (
        product_operands(x, weight) if bias is None else product_operands(x, weight, bias)
    )
    images, filters = nodes[0], nodes[1]
    _check_operands("conv2d", images.shape, filters.shape, groups)
    sliding = window("conv2d", filters.shape[2:], stride, padding, dilation)
    patches = _patches(images.shape, filters.shape, sliding, groups)
    terms, rank = patches.domain, len(patches.domain)
    spread = broadcast(_grouped(filters, 0, groups), terms, (0, rank - 5, rank - 4))
    product = ew.mul(reindex(images, patches), spread)
    y = reduce("add", product, (rank - 3, rank - 2, rank - 1), terms[:-3])
    if groups > 1:
        y = reshape(y, (terms[0], filters.shape[0], *terms[-5:-3]))
    if bias is not None:
        y = add_bias("conv2d", y, nodes[2], 1, (0, 2, 3))
    return wrap(ew.cast(y, dtype))


def conv_transpose2d(
    input: Var,
    weight: Var,
    bias: Var | None = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Var:
    """Each pixel of `[N, C, H, W]` adds its multiple of the filters `[C, O / groups, KH, KW]`."""
    name = "conv_transpose2d"
    nodes, dtype = product_operands(input, weight, *(() if bias is None else (bias,)))
    images, filters = nodes[0], nodes[1]
    _check_operands(name, images.shape, filters.shape, groups)
    sliding = window(name, filters.shape[2:], stride, padding, dilation)
    extra = pair(name, "output_padding", output_padding, least=0)
    stamps = _stamps(images.shape, filters.shape, sliding, extra, groups)

    # The terms are [N, G, C / G, O / G, H, W, KH, KW], an order that both operands are in.
    images, filters = _grouped(images, 1, groups), _grouped(filters, 0, groups)
    terms = images.shape[:-2] + stamps.domain[-5:]
    rank = len(terms)
    product = ew.mul(
        broadcast(images, terms, (rank - 5, rank - 2, rank - 1)),
        broadcast(filters, terms, (0, rank - 4, rank - 3)),
    )
    y = reindex_reduce("add", reduce("add", product, (rank - 6,), stamps.domain), stamps)
    if bias is not None:
        y = add_bias(name, y, nodes[2], 1, (0, 2, 3))
    return wrap(ew.cast(y, dtype))


def _check_operands(name: str, images: Shape, filters: Shape, groups: int) -> None:
    check_images(name, images)
    if not isinstance(groups, int) or groups < 1:
        raise ArgumentError(f"{name}: groups is a positive integer, not {groups!r}")
    if len(filters) != 4 or filters[0] % groups:
        raise ShapeError(
            f"{name}: the weight needs four axes, the first a multiple of groups={groups}, "
            f"not shape {list(filters)}"
        )


def _check_channels(name: str, images: Shape, filters: Shape, groups: int, needed: int) -> None:
    if images[1] != needed:
        raise ShapeError(
            f"{name}: an input of shape {list(images)} has {images[1]} channels, but a weight of "
            f"shape {list(filters)} with groups={groups} takes {needed}"
        )


def _grouped(x: Node, axis: int, groups: int) -> Node:
    """`x` with the axis split into groups. A single group gets no axis."""
    if groups == 1:
        return x
    return reshape(x, (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))


def _axes_with_group(shape: Shape) -> tuple[Shape, tuple[expr.Expr, ...]]:
    """Drop axis 1 if it is a single group. There is still an expression for each axis given."""
    if shape[1] > 1:
        return shape, expr.axes_of(shape)
    domain = without(shape, (1,))
    first, *others = expr.axes_of(domain)
    return domain, (first, expr.ZERO, *others)


@lru_cache(OP_CACHE_SIZE)
def _patches(images: Shape, filters: Shape, sliding: Window, groups: int) -> IndexMap:
    """From `[N, G, O / G, OH, OW, C / G, KH, KW]` to the input's pixels."""
    outputs, per_group = filters[:2]
    _check_channels("conv2d", images, filters, groups, per_group * groups)
    places = sliding.places("conv2d", images)
    shape = (images[0], groups, outputs // groups, *places, *filters[1:])
    domain, (sample, group, _, row, column, channel, down, across) = _axes_with_group(shape)
    pixel = sliding.pixel(0, row, down), sliding.pixel(1, column, across)
    return index_map(domain, images, (sample, group * per_group + channel, *pixel))


@lru_cache(OP_CACHE_SIZE)
def _stamps(images: Shape, filters: Shape, sliding: Window, extra: Pair, groups: int) -> IndexMap:
    """From `[N, G, O / G, H, W, KH, KW]` to the output's pixels."""
    name, per_group = "conv_transpose2d", filters[1]
    _check_channels(name, images, filters, groups, filters[0])
    if any(extra[side] >= max(sliding.stride[side], sliding.dilation[side]) for side in (0, 1)):
        raise ArgumentError(
            f"{name}: output_padding {extra} must be less than the stride {sliding.stride} or "
            f"the dilation {sliding.dilation}"
        )
    size = [
        (extent - 1) * sliding.stride[side] + sliding.span(side) - 2 * sliding.padding[side] + more
        for side, (extent, more) in enumerate(zip(images[2:], extra, strict=True))
    ]
    if min(size) < 1:
        raise ShapeError(
            f"{name}: padding {sliding.padding} leaves an output of {size[0]}x{size[1]} from an "
            f"input of shape {list(images)}"
        )
    shape = (images[0], groups, per_group, *images[2:], *filters[2:])
    domain, (sample, group, channel, row, column, down, across) = _axes_with_group(shape)
    pixel = sliding.pixel(0, row, down), sliding.pixel(1, column, across)
    output = (images[0], groups * per_group, *size)
    return index_map(domain, output, (sample, group * per_group + channel, *pixel))
