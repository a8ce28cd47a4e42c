"""The diagonals and triangles of matrices. Diagonal `k` has the elements `[i, i + k]`."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from jtvm.errors import ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph import indexing, sources
from jtvm.graph.indexing import ASSIGN, IndexMap, index_map
from jtvm.graph.node import Node
from jtvm.graph.sources import OP_CACHE_SIZE, constant, literal
from jtvm.ir import expr
from jtvm.ir.dtypes import Shape
from jtvm.var.arguments import checked_shape, distinct_axes, integer, integers
from jtvm.var.handle import wrap
from jtvm.var.operands import Operand, as_node
from jtvm.var.promotion import index_dtype

if TYPE_CHECKING:
    from jtvm.var.variable import Var


@lru_cache(OP_CACHE_SIZE)
def _diagonal_numbers(shape: Shape) -> expr.Expr:
    *_, row, column = expr.axes_of(shape)
    return column - row


def _triangle(name: str, comparison: str, x: Node, diagonal: int) -> Var:
    if len(x.shape) < 2:
        raise ShapeError(f"{name} takes a matrix or a batch of them, not the shape {list(x.shape)}")
    rows, columns = x.shape[-2:]
    edge = min(max(integer(diagonal, f"{name}: the diagonal"), -rows), columns)
    dtype = index_dtype(max(rows, columns))
    numbers = sources.index(_diagonal_numbers(x.shape), x.shape, dtype)
    return wrap(ew.masked(ew.binary(comparison, numbers, constant(edge, x.shape, dtype)), x))


def tril(input: Operand, diagonal: int = 0) -> Var:
    """The matrices in the last two axes, with zeros above that diagonal."""
    return _triangle("tril", "less_equal", as_node(input), diagonal)


def triu(input: Operand, diagonal: int = 0) -> Var:
    """The matrices in the last two axes, with zeros below that diagonal."""
    return _triangle("triu", "greater_equal", as_node(input), diagonal)


@lru_cache(OP_CACHE_SIZE)
def _diagonal_of(source: Shape, offset: int, dims: tuple[int, ...]) -> IndexMap:
    first, second = distinct_axes("diagonal", dims, source)
    starts = {first: max(-offset, 0), second: max(offset, 0)}
    length = max(min(source[n] - start for n, start in starts.items()), 0)
    others = [n for n in range(len(source)) if n not in starts]
    shape = (*(source[n] for n in others), length)
    *batch, position = expr.axes_of(shape)
    indices = dict(zip(others, batch, strict=True))
    indices |= {n: position + start for n, start in starts.items()}
    return index_map(shape, source, tuple(indices[n] for n in range(len(source))))


def diagonal(x: Operand, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Var:
    """That diagonal of two axes, which go. It becomes the last axis."""
    node = as_node(x)
    dims = integers((dim1, dim2), "diagonal: the axes")
    mapping = _diagonal_of(node.shape, integer(offset, "diagonal: the offset"), dims)
    return wrap(indexing.reindex(node, mapping))


def diag(x: Operand, diagonal: int = 0) -> Var:
    """That diagonal of a matrix, or the square matrix that has a vector there and else zeros."""
    node, offset = as_node(x), integer(diagonal, "diag: the diagonal")
    if len(node.shape) == 2:
        return wrap(indexing.reindex(node, _diagonal_of(node.shape, offset, (0, 1))))
    if len(node.shape) != 1:
        raise ShapeError(f"diag takes a vector or a matrix, not the shape {list(node.shape)}")
    shape = checked_shape("diag", (node.shape[0] + abs(offset),) * 2)
    zeros = literal(0, shape, node.dtype)
    return wrap(indexing.scatter(ASSIGN, zeros, node, _diagonal_of(shape, offset, (0, 1))))
