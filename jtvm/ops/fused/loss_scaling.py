"""The arithmetic of dynamic loss scaling. An overflow is a bool that stays on the device."""

from __future__ import annotations

import math
from collections.abc import Sequence

from jtvm.graph import elementwise as ew
from jtvm.graph.macros import macro
from jtvm.graph.node import Node
from jtvm.graph.shapes import stretch
from jtvm.graph.sources import literal_like
from jtvm.ops.fused.clipping import beside, multiplied, rescale, total_norm
from jtvm.ops.fused.state import setting_node
from jtvm.ops.step import Updates
from jtvm.var import Var, node_of, wrap
from jtvm.var.promotion import working_float

# The scale stays a normal float32, and so does its inverse.
LEAST_SCALE, MOST_SCALE = 2.0**-126, 2.0**126


def scaled_loss(loss: Var, scale: Var) -> Var:
    node = node_of(loss)
    return wrap(multiplied((node, setting_node(scale)), working_float(node.dtype)))


def unscale(gradients: Sequence[Var], scale: Var) -> Var:
    """Divide the gradients by the scale, lazily, and tell whether all of them are finite.

    Half floats are widened, since they would lose again what the scale has saved.
    """
    is_finite = ew.compare("less", node_of(total_norm(gradients, math.inf)), math.inf)
    inverse = ew.reciprocal(setting_node(scale))
    for gradient in gradients:
        rescale(gradient, inverse, working_float(node_of(gradient).dtype))
    return wrap(is_finite)


def only_if(condition: Var, updates: Updates) -> Updates:
    """The updates, or the old values if the condition is false."""
    return [
        (var, _chosen((beside(node_of(condition), new), new, node_of(var)))) for var, new in updates
    ]


@macro
def _chosen(condition: Node, new: Node, old: Node) -> Node:
    return ew.select(stretch(condition, new.shape), new, ew.cast(old, new.dtype))


def scale_updates(
    verdicts: Sequence[Var], scale: Var, streak: Var, growth: float, backoff: float, interval: int
) -> Updates:
    """The next scale, and the next count of the steps in a row whose verdicts were all true."""
    is_finite = node_of(verdicts[0])
    for verdict in verdicts[1:]:
        is_finite = ew.binary("logical_and", is_finite, beside(node_of(verdict), is_finite))
    nodes = is_finite, setting_node(streak), setting_node(scale)
    return [
        (scale, _next_scale(nodes, growth, backoff, interval)),
        (streak, _next_streak(nodes[:2], interval)),
    ]


def _is_due(streak: Node, interval: int) -> Node:
    return ew.compare("greater_equal", streak, interval - 1)


@macro
def _next_scale(
    growth: float, backoff: float, interval: int, is_finite: Node, streak: Node, scale: Node
) -> Node:
    kept = ew.select(_is_due(streak, interval), ew.scale(scale, growth), scale)
    new = ew.select(is_finite, kept, ew.scale(scale, backoff))
    new = ew.binary("minimum", new, literal_like(MOST_SCALE, new))
    return ew.binary("maximum", new, literal_like(LEAST_SCALE, new))


@macro
def _next_streak(interval: int, is_finite: Node, streak: Node) -> Node:
    longer = ew.plus(streak, 1)
    return ew.masked(is_finite, ew.masked_out(_is_due(streak, interval), longer))
