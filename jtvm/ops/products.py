"""Matrix products, spelled as broadcast, multiply and sum. The compiler finds them by that."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from jtvm.errors import DTypeError, ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph.node import Node
from jtvm.graph.shapes import broadcast, reduce
from jtvm.graph.sources import OP_CACHE_SIZE
from jtvm.ir.dtypes import Shape
from jtvm.ops.mixed_precision import lowered
from jtvm.settings import flags
from jtvm.var.arguments import broadcast_shapes
from jtvm.var.handle import sharded_among, wrap
from jtvm.var.operands import Operand, as_node
from jtvm.var.promotion import common_dtype

if TYPE_CHECKING:
    from jtvm.var.variable import Var

WORKING_DTYPES = {"float16": "float32", "bfloat16": "float32", "bool": "int32"}


class _Product(NamedTuple):
    """The space of all the terms, the axes along which each factor repeats, and the sum."""

    space: Shape
    left_repeats: tuple[int, ...]
    right_repeats: tuple[int, ...]
    summed: tuple[int, ...]
    shape: Shape


@lru_cache(OP_CACHE_SIZE)
def _product_of(name: str, a: Shape, b: Shape, transposed: bool) -> _Product:
    """The axes of the space follow those of `b`, so that neither factor is permuted."""
    transposed = transposed or len(b) == 1
    depth, columns = (b[-1], b[-2:-1]) if transposed else (b[-2], b[-1:])
    if a[-1] != depth:
        raise ShapeError(
            f"{name}: cannot multiply the shapes {list(a)} and {list(b)}, whose summed axes "
            f"have {a[-1]} and {depth} elements"
        )
    try:
        batch = broadcast_shapes(name, a[:-2], b[:-2])
    except ShapeError:
        raise ShapeError(
            f"{name}: the batch axes of the shapes {list(a)} and {list(b)} cannot be broadcast"
        ) from None
    rows = a[-2:-1]
    outer = batch + rows
    inner = b[-2:]
    summed = len(outer) + (len(columns) if transposed else 0)
    column_axes = tuple(n for n in range(len(outer), len(outer) + len(inner)) if n != summed)
    return _Product(
        space=outer + inner,
        left_repeats=_stretched(a[:-2], batch) + column_axes,
        right_repeats=_stretched(b[:-2], batch) + tuple(range(len(batch), len(outer))),
        summed=(summed,),
        shape=outer + columns or (1,),
    )


def _stretched(own: Shape, batch: Shape) -> tuple[int, ...]:
    padded = (1,) * (len(batch) - len(own)) + own
    return tuple(n for n, extent in enumerate(batch) if padded[n] != extent)


def _multiplied(name: str, a: Node, b: Node, transposed: bool) -> Var:
    """`a @ b`, with the last two axes of `b` swapped if `transposed`."""
    if flags.amp_reg:
        a, b = lowered(a, b)
    space, left_repeats, right_repeats, summed, shape = _product_of(
        name, a.shape, b.shape, transposed
    )
    dtype = a.dtype if a.dtype == b.dtype else common_dtype(a.dtype, b.dtype)
    working = WORKING_DTYPES.get(dtype, dtype)
    left = broadcast(ew.cast(a, working), space, left_repeats)
    right = broadcast(ew.cast(b, working), space, right_repeats)
    return wrap(ew.cast(reduce("add", ew.mul(left, right), summed, shape), dtype))


def matmul(a: Operand, b: Operand) -> Var:
    """NumPy's `a @ b`: batch axes broadcast, and a vector counts as a row or a column."""
    try:
        return _multiplied("matmul", as_node(a), as_node(b), transposed=False)
    except DTypeError as error:
        product: Var = sharded_among(error, a, b)._product(a, b)
        return product


def matmul_transpose(a: Operand, b: Operand) -> Var:
    """`a @ b.t()`."""
    return _multiplied("matmul_transpose", as_node(a), as_node(b), transposed=True)


def mm(a: Operand, b: Operand) -> Var:
    """`a @ b` for two matrices."""
    left, right = as_node(a), as_node(b)
    if len(left.shape) != 2 or len(right.shape) != 2:
        raise ShapeError(f"mm takes two matrices, not {list(left.shape)}, {list(right.shape)}")
    return _multiplied("mm", left, right, transposed=False)


def _batched(name: str, a: Node, b: Node, transposed: bool) -> Var:
    if len(a.shape) < 3 or len(b.shape) < 3:
        raise ShapeError(f"{name} takes batches of matrices, not {list(a.shape)}, {list(b.shape)}")
    return _multiplied(name, a, b, transposed)


def bmm(a: Operand, b: Operand) -> Var:
    """`a @ b` for two batches of matrices."""
    return _batched("bmm", as_node(a), as_node(b), transposed=False)


def bmm_transpose(a: Operand, b: Operand) -> Var:
    """`a @ b.t()` for two batches of matrices."""
    return _batched("bmm_transpose", as_node(a), as_node(b), transposed=True)
