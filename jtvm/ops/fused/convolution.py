"""Convolution and its transpose over one to three axes, as sums of products of views."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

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
from jtvm.ops.fused.windows import (
    Padding,
    Sides,
    Size,
    Window,
    check_images,
    sides,
    spelled,
    window,
)
from jtvm.var import Var, wrap
from jtvm.var.arguments import integer

Bias = Var | Literal[False] | None


def convolve(
    rank: int,
    x: Var,
    weight: Var,
    bias: Bias,
    stride: Size,
    padding: Padding,
    dilation: Size,
    groups: int,
    cover_all: bool,
) -> Var:
    """Cross-correlate `[N, C, *pixels]` with filters `[O, C / groups, *taps]`."""
    name = f"conv{rank}d"
    groups = groups if type(groups) is int else integer(groups, f"{name}: groups")
    (images, filters, *shift), dtype, is_batched = _operands(name, rank, x, weight, bias, groups)
    sliding = window(name, filters.shape[2:], stride, padding, dilation, images.shape[2:])
    if cover_all:
        sliding = sliding.covering_all()
    patches = _patches(name, images.shape, filters.shape, sliding, groups)
    terms = patches.domain
    kept = len(terms) - rank - 1
    spread = broadcast(_grouped(filters, 0, groups), terms, (0, *range(kept - rank, kept)))
    product = ew.mul(reindex(images, patches), spread)
    y = reduce("add", product, tuple(range(kept, len(terms))), terms[:kept])
    if groups > 1:
        y = reshape(y, (terms[0], filters.shape[0], *terms[kept - rank : kept]))
    return _finished(name, y, shift, dtype, is_batched)


def convolve_transposed(
    rank: int,
    x: Var,
    weight: Var,
    bias: Bias,
    stride: Size,
    padding: Size,
    output_padding: Size,
    groups: int,
    dilation: Size,
    output_size: Size | None,
) -> Var:
    """Each pixel of `[N, C, *pixels]` adds its multiple of the filters `[C, O / groups, *taps]`."""
    name = f"conv_transpose{rank}d"
    groups = groups if type(groups) is int else integer(groups, f"{name}: groups")
    (images, filters, *shift), dtype, is_batched = _operands(name, rank, x, weight, bias, groups)
    margin = sides(name, "padding", padding, rank, least=0)
    sliding = window(name, filters.shape[2:], stride, margin, dilation, images.shape[2:])
    if output_size is None:
        extra = sides(name, "output_padding", output_padding, rank, least=0)
        extents = _padded_extents(name, images.shape, sliding, extra)
    else:
        extents = _wanted_extents(name, images.shape, sliding, output_size)
    stamps = _stamps(name, images.shape, filters.shape, sliding, extents, groups)

    # The terms are [N, G, C / G, O / G, *pixels, *taps], an order that both operands are in.
    images, filters = _grouped(images, 1, groups), _grouped(filters, 0, groups)
    terms = images.shape[:-rank] + stamps.domain[-2 * rank - 1 :]
    pixels, taps = len(terms) - 2 * rank, len(terms) - rank
    product = ew.mul(
        broadcast(images, terms, (pixels - 1, *range(taps, len(terms)))),
        broadcast(filters, terms, (0, *range(pixels, taps))),
    )
    y = reindex_reduce("add", reduce("add", product, (pixels - 2,), stamps.domain), stamps)
    return _finished(name, y, shift, dtype, is_batched)


def _operands(
    name: str, rank: int, x: Var, weight: Var, bias: Bias, groups: int
) -> tuple[Sequence[Node], str, bool]:
    """The batch, the weight and any bias in one working dtype, the dtype of the result, and
    whether the input had its batch axis.
    """
    given = (x, weight) if bias is None or bias is False else (x, weight, bias)
    nodes, dtype = product_operands(*given)
    if not (is_batched := len(nodes[0].shape) != rank + 1):
        nodes = [reshape(nodes[0], (1, *nodes[0].shape)), *nodes[1:]]
    images, filters = nodes[0].shape, nodes[1].shape
    check_images(name, images, rank)
    if groups < 1:
        raise ArgumentError(f"{name}: groups is a positive integer, not {groups!r}")
    if len(filters) != rank + 2 or filters[0] % groups:
        raise ShapeError(
            f"{name}: the weight needs {rank + 2} axes, the first a multiple of groups={groups}, "
            f"not shape {list(filters)}"
        )
    return nodes, dtype, is_batched


def _finished(name: str, y: Node, shift: Sequence[Node], dtype: str, is_batched: bool) -> Var:
    if shift:
        y = add_bias(name, y, shift[0], 1, (0, *range(2, len(y.shape))))
    return wrap(ew.cast(y if is_batched else reshape(y, y.shape[1:]), dtype))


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
def _patches(name: str, images: Shape, filters: Shape, sliding: Window, groups: int) -> IndexMap:
    """From `[N, G, O / G, *places, C / G, *taps]` to the input's pixels."""
    (outputs, per_group), rank = filters[:2], len(sliding.size)
    _check_channels(name, images, filters, groups, per_group * groups)
    shape = (images[0], groups, outputs // groups, *sliding.places(name, images), *filters[1:])
    domain, (sample, group, _, *rest) = _axes_with_group(shape)
    pixel = sliding.pixels(rest[:rank], rest[-rank:])
    return index_map(domain, images, (sample, group * per_group + rest[rank], *pixel))


def _exact_extents(images: Shape, sliding: Window) -> list[int]:
    return [
        (extent - 1) * sliding.stride[side] + sliding.span(side) - 2 * sliding.padding[side]
        for side, extent in enumerate(images[2:])
    ]


@lru_cache(OP_CACHE_SIZE)
def _padded_extents(name: str, images: Shape, sliding: Window, extra: Sides) -> Sides:
    room = map(max, sliding.stride, sliding.dilation)
    if any(more >= limit for more, limit in zip(extra, room, strict=True)):
        raise ArgumentError(
            f"{name}: output_padding {extra} must be less than the stride {sliding.stride} or "
            f"the dilation {sliding.dilation}"
        )
    return tuple(n + more for n, more in zip(_exact_extents(images, sliding), extra, strict=True))


def _wanted_extents(name: str, images: Shape, sliding: Window, output_size: Size) -> Sides:
    rank, exact = len(sliding.size), _exact_extents(images, sliding)
    room = map(max, sliding.stride, sliding.dilation)
    if isinstance(output_size, Sequence) and len(output_size) - rank in (1, 2):
        output_size = output_size[-rank:]
    wanted = sides(name, "output_size", output_size, rank)
    # The smaller ones are the sizes that a convolution with `cover_all` takes to the input's.
    least = [max(n - step + 1, 1) for n, step in zip(exact, sliding.stride, strict=True)]
    most = [n + limit - 1 for n, limit in zip(exact, room, strict=True)]
    if not all(low <= n <= high for low, n, high in zip(least, wanted, most, strict=True)):
        raise ShapeError(
            f"{name}: an input of shape {list(images)} gives an output_size from {spelled(least)} "
            f"to {spelled(most)}, not {spelled(wanted)}"
        )
    return wanted


@lru_cache(OP_CACHE_SIZE)
def _stamps(
    name: str, images: Shape, filters: Shape, sliding: Window, extents: Sides, groups: int
) -> IndexMap:
    """From `[N, G, O / G, *pixels, *taps]` to the output's pixels."""
    per_group, rank = filters[1], len(extents)
    _check_channels(name, images, filters, groups, filters[0])
    if min(extents) < 1:
        raise ShapeError(
            f"{name}: padding {sliding.padding} leaves an output of {spelled(extents)} from an "
            f"input of shape {list(images)}"
        )
    shape = (images[0], groups, per_group, *images[2:], *filters[2:])
    domain, (sample, group, channel, *rest) = _axes_with_group(shape)
    pixel = sliding.pixels(rest[:rank], rest[rank:])
    output = (images[0], groups * per_group, *extents)
    return index_map(domain, output, (sample, group * per_group + channel, *pixel))
