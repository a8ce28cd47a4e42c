"""A value that passes unchanged, infinities included, while its gradient is divided."""

from __future__ import annotations

from collections.abc import Sequence

from jtvm.graph import elementwise as ew
from jtvm.graph.autodiff import Gradients, composite
from jtvm.graph.node import Node
from jtvm.graph.shapes import stretch
from jtvm.var import Var, node_of, wrap
from jtvm.var.promotion import working_float


def with_divided_gradient(x: Var, counts: Var) -> Var:
    """`counts` are integers, with the axes of `x` or ones in their place."""
    return wrap(composite(_unchanged, _divided, node_of(x), node_of(counts)))


def _unchanged(x: Node, counts: Node) -> tuple[Node, tuple[Node, ...]]:
    return x, (counts,)


def _divided(dout: Node, kept: tuple[Node, ...], wanted: Sequence[bool]) -> Gradients:
    dtype = working_float(dout.dtype)
    counts = stretch(ew.cast(kept[0], dtype), dout.shape)
    return ew.cast(ew.div(ew.cast(dout, dtype), counts), dout.dtype), None
