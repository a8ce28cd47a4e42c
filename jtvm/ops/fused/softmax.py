"""Softmax and its logarithm. Their gradients keep nothing but the result."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from jtvm.graph import elementwise as ew
from jtvm.graph.autodiff import Gradients, alias, composite
from jtvm.graph.node import Node
from jtvm.graph.shapes import broadcast, detach, reduce, without
from jtvm.ir.dtypes import Shape
from jtvm.ops.creation import cast
from jtvm.ops.fused.precision import float_operands
from jtvm.var.arguments import distinct_axes, integers
from jtvm.var.handle import wrap
from jtvm.var.promotion import DTypeLike

if TYPE_CHECKING:
    from jtvm.var.variable import Var

Axes = tuple[int, ...]


def softmax(
    x: Var, dim: int | Sequence[int] | None = None, log: bool = False, *, dtype: DTypeLike = None
) -> Var:
    """`exp(x) / sum(exp(x))` along `dim`, or over all elements without it."""
    if dtype is not None:
        return softmax(cast(x, dtype), dim, log)
    (node,), dtype = float_operands(x)
    axes = _axes(dim, node.shape)
    if 0 in node.shape:
        return wrap(ew.cast(alias(node), dtype))
    forward, backward = (_log_softmax, _log_gradient) if log else (_softmax, _gradient)
    return wrap(ew.cast(composite(partial(forward, axes), partial(backward, axes), node), dtype))


def log_softmax(x: Var, dim: int | Sequence[int] | None = None, *, dtype: DTypeLike = None) -> Var:
    """`x - log(sum(exp(x)))` along `dim`, or over all elements without it."""
    return softmax(x, dim, log=True, dtype=dtype)


def _axes(dim: int | Sequence[int] | None, shape: Shape) -> Axes:
    dims = () if dim is None else integers(dim, "softmax: dim")
    return tuple(sorted(distinct_axes("softmax", dims, shape)) or range(len(shape)))


def row_sum(x: Node, axes: Axes) -> Node:
    return reduce("add", x, axes, without(x.shape, axes) or (1,))


def row_peak(x: Node, axes: Axes) -> Node:
    """The shift that keeps `exp` finite. It cancels out, so no gradient goes through it."""
    peak = reduce("maximum", x, axes, without(x.shape, axes) or (1,))
    return detach(peak) if peak.tape else peak


def _shifted(x: Node, axes: Axes) -> Node:
    return ew.sub(x, broadcast(row_peak(x, axes), x.shape, axes))


def _softmax(axes: Axes, x: Node) -> tuple[Node, tuple[Node, ...]]:
    powers = ew.unary("exp", _shifted(x, axes))
    total = row_sum(powers, axes)
    y = ew.mul(powers, broadcast(ew.reciprocal(total), x.shape, axes))
    return y, (y,)


def _gradient(axes: Axes, dout: Node, kept: tuple[Node, ...], wanted: Sequence[bool]) -> Gradients:
    (y,) = kept
    return (ew.mul(y, ew.sub(dout, broadcast(row_sum(ew.mul(dout, y), axes), y.shape, axes))),)


def _log_softmax(axes: Axes, x: Node) -> tuple[Node, tuple[Node, ...]]:
    shifted = _shifted(x, axes)
    log_total = ew.unary("log", row_sum(ew.unary("exp", shifted), axes))
    y = ew.sub(shifted, broadcast(log_total, x.shape, axes))
    return y, (y,)


def _log_gradient(
    axes: Axes, dout: Node, kept: tuple[Node, ...], wanted: Sequence[bool]
) -> Gradients:
    (y,) = kept
    total = broadcast(row_sum(dout, axes), y.shape, axes)
    return (ew.sub(dout, ew.mul(ew.unary("exp", y), total)),)
