"""`cumsum`, and `cumprod`, whose gradient never divides by a zero."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from jtvm.graph import along
from jtvm.graph import elementwise as ew
from jtvm.graph.autodiff import Gradients, composite
from jtvm.graph.node import Node
from jtvm.ir.dtypes import FLOATS
from jtvm.ops.creation import cast
from jtvm.settings import flags
from jtvm.var.arguments import as_axis
from jtvm.var.handle import wrap
from jtvm.var.operands import Operand, as_node
from jtvm.var.promotion import DTypeLike, index_dtype, total_dtype, working_float

if TYPE_CHECKING:
    from jtvm.var.variable import Var


def cumsum(x: Operand, dim: int | None = None, *, dtype: DTypeLike = None) -> Var:
    """The running sums along `dim`, or else along the last axis, in the dtype of `sum`."""
    if dtype is not None:
        return cumsum(cast(x, dtype), dim).cast(dtype)
    node = as_node(x)
    axis = as_axis("cumsum", -1 if dim is None else dim, node.shape)
    return wrap(along.scan("add", ew.cast(node, total_dtype(node.dtype, node.shape[axis])), axis))


def cumprod(x: Operand, dim: int | None = None, *, dtype: DTypeLike = None) -> Var:
    """The running products along `dim`, or else along the last axis, in the dtype of `prod`."""
    if dtype is not None:
        return cumprod(cast(x, dtype), dim).cast(dtype)
    node = as_node(x)
    axis = as_axis("cumprod", -1 if dim is None else dim, node.shape)
    if node.dtype not in FLOATS:
        wide = total_dtype(node.dtype, node.shape[axis])
        return wrap(along.scan("multiply", ew.cast(node, wide), axis))
    return wrap(ew.cast(_products(axis, ew.cast(node, working_float(node.dtype))), node.dtype))


def _products(axis: int, x: Node) -> Node:
    return composite(partial(_forward, axis), partial(_backward, axis), x)


def _forward(axis: int, x: Node) -> tuple[Node, tuple[Node, ...]]:
    return along.scan("multiply", x, axis), (x,)


def _backward(axis: int, dout: Node, kept: tuple[Node, ...], wanted: Sequence[bool]) -> Gradients:
    """A factor is divided out of the later products. A zero is left out of them instead."""
    (x,) = kept

    def later_sums(factors: Node) -> Node:
        return along.scan("add", ew.mul(dout, _products(axis, factors)), axis, is_reversed=True)

    is_zero = ew.compare("equal", x, 0)
    zeros_so_far = along.scan("add", ew.cast(is_zero, index_dtype(x.shape[axis])), axis)
    gradient = ew.masked_out(is_zero, ew.div(later_sums(x), ew.one_where(is_zero, x)))
    # A row's second zero has no slope, but that has one: it counts in a second derivative.
    for number in (1,) if flags.no_grad else (1, 2):
        is_that_zero = ew.binary("logical_and", is_zero, ew.compare("equal", zeros_so_far, number))
        gradient = ew.select(is_that_zero, later_sums(ew.one_where(is_that_zero, x)), gradient)
    return (gradient,)
