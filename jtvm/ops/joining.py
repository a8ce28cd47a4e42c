"""Vars put side by side, and cut apart."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from jtvm.errors import ArgumentError, DTypeError, ShapeError
from jtvm.graph import indexing
from jtvm.graph.elementwise import cast
from jtvm.graph.indexing import IndexMap, band
from jtvm.graph.node import Node
from jtvm.graph.sources import OP_CACHE_SIZE
from jtvm.ir.dtypes import Shape
from jtvm.ops.reshaping import with_new_axis
from jtvm.var.arguments import Ints, as_axis, integer, integers
from jtvm.var.handle import wrap
from jtvm.var.operands import Operand, as_node
from jtvm.var.promotion import common_dtype

if TYPE_CHECKING:
    from jtvm.var.variable import Var


def _promoted_pieces(name: str, pieces: Iterable[Operand]) -> list[Node]:
    if not isinstance(pieces, Iterable):
        raise DTypeError(f"{name} takes a list of Vars, not {pieces!r}")
    nodes = [as_node(piece) for piece in pieces]
    if not nodes:
        raise ArgumentError(f"{name} needs at least one Var")
    dtype = common_dtype(*(node.dtype for node in nodes))
    return [cast(node, dtype) for node in nodes]


def concat(arr: Iterable[Operand], dim: int = 0, *, axis: int | None = None) -> Var:
    """The Vars, promoted to one dtype and joined along an axis that they have."""
    nodes = _promoted_pieces("concat", arr)
    along = as_axis("concat", dim if axis is None else axis, nodes[0].shape)
    return wrap(indexing.concat(nodes, along))


def stack(x: Iterable[Operand], dim: int = 0, *, axis: int | None = None) -> Var:
    """The Vars, which have one shape, joined along a new axis."""
    nodes = _promoted_pieces("stack", x)
    if any(node.shape != nodes[0].shape for node in nodes):
        listed = ", ".join(str(list(node.shape)) for node in nodes)
        raise ShapeError(f"stack: the shapes {listed} differ")
    along = as_axis("stack", dim if axis is None else axis, nodes[0].shape, new_axes=1)
    return wrap(indexing.concat([with_new_axis("stack", node, along) for node in nodes], along))


@lru_cache(OP_CACHE_SIZE)
def _bands(shape: Shape, axis: int, sizes: tuple[int, ...]) -> list[IndexMap]:
    starts = itertools.accumulate(sizes, initial=0)
    return [band(shape, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


def _cut(node: Node, axis: int, sizes: tuple[int, ...]) -> list[Var]:
    return [wrap(indexing.reindex(node, place)) for place in _bands(node.shape, axis, sizes)]


def _even_sizes(extent: int, size: int) -> tuple[int, ...]:
    count, rest = divmod(extent, size)
    return (size,) * count + ((rest,) if rest or not count else ())


def split(x: Operand, split_size: Ints, dim: int = 0) -> tuple[Var, ...]:
    """Pieces of `split_size` along an axis, the last maybe smaller; or of the listed sizes."""
    node = as_node(x)
    axis = as_axis("split", dim, node.shape)
    extent = node.shape[axis]
    sizes = integers(split_size, "split: the sizes")
    if isinstance(split_size, int | np.integer):
        if sizes[0] < 1:
            raise ArgumentError(f"split: the size of a piece must be positive, not {split_size}")
        sizes = _even_sizes(extent, sizes[0])
    elif sum(sizes) != extent or any(size < 0 for size in sizes):
        raise ShapeError(
            f"split: the sizes {list(sizes)} do not make up axis {axis} of {list(node.shape)}"
        )
    return tuple(_cut(node, axis, sizes))


def chunk(x: Operand, chunks: int, dim: int = 0) -> list[Var]:
    """At most `chunks` pieces of one size along an axis, the last maybe smaller."""
    node = as_node(x)
    axis = as_axis("chunk", dim, node.shape)
    count, extent = integer(chunks, "chunk: the number of pieces"), node.shape[axis]
    if count < 1:
        raise ArgumentError(f"chunk: the number of pieces must be positive, not {count}")
    return _cut(node, axis, _even_sizes(extent, -(-extent // count)) if extent else (0,) * count)
