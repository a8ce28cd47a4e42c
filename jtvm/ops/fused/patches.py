"""Cutting images into patches, and adding patches up into images."""

from __future__ import annotations

import math
from functools import lru_cache

from jtvm.errors import ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph.indexing import IndexMap, index_map, reindex, reindex_reduce
from jtvm.graph.shapes import reshape
from jtvm.graph.sources import OP_CACHE_SIZE
from jtvm.ir import expr
from jtvm.ir.dtypes import HALVES, Shape
from jtvm.ops.fused.samples import as_batch_of_one
from jtvm.ops.fused.windows import Size, Window, pair, spelled, window
from jtvm.var import Var, wrap
from jtvm.var.operands import as_node


@lru_cache(OP_CACHE_SIZE)
def _patches(name: str, images: Shape, sliding: Window) -> IndexMap:
    """From `[N, C, KH, KW, OH, OW]` to the image's pixels."""
    domain = (*images[:2], *sliding.size, *sliding.places(name, images))
    axes = expr.axes_of(domain)
    return index_map(domain, images, (*axes[:2], *sliding.pixels(axes[4:], axes[2:4])))


def _as_columns(domain: Shape) -> Shape:
    return domain[0], math.prod(domain[1:4]), math.prod(domain[4:])


def unfold(
    X: Var, kernel_size: Size, dilation: Size = 1, padding: Size = 0, stride: Size = 1
) -> Var:
    """From `[N, C, H, W]` to `[N, C * KH * KW, L]`, with a column for each of the `L` windows."""
    images, margin = as_node(X), pair("unfold", "padding", padding, least=0)
    if len(images.shape) == 3:
        return as_batch_of_one(lambda x: unfold(x, kernel_size, dilation, padding, stride), X)
    mapping = _patches(
        "unfold", images.shape, window("unfold", kernel_size, stride, margin, dilation)
    )
    return wrap(reshape(reindex(images, mapping), _as_columns(mapping.domain)))


def fold(
    X: Var,
    output_size: Size,
    kernel_size: Size,
    dilation: Size = 1,
    padding: Size = 0,
    stride: Size = 1,
) -> Var:
    """The transpose of `unfold`, to `[N, C, *output_size]`. Where windows overlap they add up."""
    columns, extents = as_node(X), pair("fold", "output_size", output_size)
    if len(columns.shape) == 2:
        geometry = output_size, kernel_size, dilation, padding, stride
        return as_batch_of_one(lambda x: fold(x, *geometry), X)
    sliding = window("fold", kernel_size, stride, pair("fold", "padding", padding, 0), dilation)
    shape, taps = columns.shape, math.prod(sliding.size)
    places = math.prod(sliding.places("fold", (1, 1, *extents)))
    if len(shape) != 3 or shape[1] % taps or shape[2] != places:
        raise ShapeError(
            f"fold: windows of {spelled(sliding.size)} over {spelled(extents)} need an input of "
            f"shape [N, C * {taps}, {places}], not {list(shape)}"
        )
    mapping = _patches("fold", (shape[0], shape[1] // taps, *extents), sliding)
    working = "float32" if columns.dtype in HALVES else columns.dtype
    combine = "maximum" if working == "bool" else "add"
    total = reindex_reduce(combine, reshape(ew.cast(columns, working), mapping.domain), mapping)
    return wrap(ew.cast(total, columns.dtype))
