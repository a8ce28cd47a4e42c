"""The joint norm of all the gradients of a step, and scaling them by one factor."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from jtvm.backends.ranks.job import job
from jtvm.graph import elementwise as ew
from jtvm.graph.macros import macro
from jtvm.graph.node import Node
from jtvm.graph.shapes import reduce
from jtvm.graph.sources import constant, literal, literal_like
from jtvm.graph.transfer import transferred
from jtvm.ops.collectives import gathered
from jtvm.ops.fused.updates import times, working
from jtvm.var import Var, node_of, wrap
from jtvm.var.handle import rebind


def beside(number: Node, other: Node) -> Node:
    """The number on the other's device."""
    if number.device is other.device or number.device is None or other.device is None:
        return number
    return transferred(number, other.device)


def total_norm(gradients: Sequence[Var], order: float) -> Var:
    """The norm of all the elements as one vector, in float32 unless some are float64."""
    nodes = list(map(node_of, gradients))
    dtype = "float64" if any(node.dtype == "float64" for node in nodes) else "float32"
    total = _total([node_of(var) for var in gradients if not var._is_sharded], order)
    if sharded := [node_of(var) for var in gradients if var._is_sharded]:
        own = _total(sharded, order)
        of_all = gathered("the norm of sharded gradients", own, [1] * job.peers)
        parts = reduce(_combiner(order), of_all, (0,), (1,))
        total = ew.binary(_combiner(order), total, beside(parts, total))
    if order != math.inf:
        total = ew.binary("pow", total, literal_like(1 / order, total))
    return wrap(ew.cast(total, dtype))


def _total(nodes: Sequence[Node], order: float) -> Node:
    parts = [beside(_share((node,), order), nodes[0]) for node in nodes if math.prod(node.shape)]
    if not parts:
        zero = literal(0, (1,), "float64")
        zero.device = nodes[0].device if nodes else None
        return zero
    return functools.reduce(functools.partial(ew.binary, _combiner(order)), parts)


def _combiner(order: float) -> str:
    return "maximum" if order == math.inf else "add"


@macro
def _share(order: float, gradient: Node) -> Node:
    terms = working(gradient)
    if order != 2:
        terms = ew.unary("abs", terms)
    if order != math.inf:
        terms = ew.power(terms, order) or ew.binary("pow", terms, literal_like(order, terms))
    return ew.cast(reduce(_combiner(order), terms, tuple(range(len(terms.shape))), (1,)), "float64")


def clip_to_norm(gradients: Sequence[Var], max_norm: float, order: float) -> Var:
    """Shrink the gradients, lazily, to a norm of at most `max_norm`. Gives the norm before."""
    norm = total_norm(gradients, order)
    factor = _shrinking((node_of(norm), constant(max_norm, (1,), node_of(norm).dtype)))
    for gradient in gradients:
        rescale(gradient, factor, node_of(gradient).dtype)
    return norm


@macro
def _shrinking(norm: Node, max_norm: Node) -> Node:
    ratio = ew.div(max_norm, ew.add(norm, literal_like(1e-6, norm)))
    return ew.binary("minimum", ratio, literal_like(1, ratio))


def rescale(gradient: Var, factor: Node, dtype: str) -> None:
    rebind(gradient, multiplied((node_of(gradient), beside(factor, node_of(gradient))), dtype))


@macro
def multiplied(dtype: str, x: Node, factor: Node) -> Node:
    return ew.cast(times(factor, working(x)), dtype)
