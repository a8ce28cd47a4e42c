"""The arithmetic of gradient descent, and the pieces that all the optimizers share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from jtvm.graph import elementwise as ew
from jtvm.graph.macros import macro
from jtvm.graph.node import Node
from jtvm.graph.shapes import stretch
from jtvm.graph.sources import literal_like
from jtvm.ops.fused.state import setting_node, setting_var
from jtvm.ops.step import Updates
from jtvm.var import Var, node_of
from jtvm.var.promotion import working_float


class HyperParameters:
    """Numbers kept as stored Vars, so that a new value runs the same plan."""

    def __init__(self) -> None:
        self.values: dict[str, float] = {}
        self._vars: dict[str, Var] = {}

    def read(self, name: str, value: float) -> Node:
        """The number `name`, in float64. It is written first if `value` is new."""
        if name not in self._vars:
            self._vars[name] = setting_var(value)
        elif self.values[name] != value:
            self._vars[name].assign(setting_var(value))
        else:
            return setting_node(self._vars[name])
        self.values[name] = value
        return node_of(self._vars[name])


def working(x: Node) -> Node:
    return ew.cast(x, working_float(x.dtype))


def spread(number: Node, like: Node) -> Node:
    return stretch(ew.cast(number, like.dtype), like.shape)


def times(number: Node, x: Node) -> Node:
    return ew.mul(x, spread(number, x))


def moved(parameter: Node, descent: Node) -> Node:
    return ew.cast(ew.sub(working(parameter), descent), parameter.dtype)


@macro
def add_scaled(base: Node, number: Node, x: Node) -> Node:
    return ew.add(working(base), times(number, working(x)))


@macro
def scaled(number: Node, x: Node) -> Node:
    return times(number, working(x))


@macro
def descend(parameter: Node, lr: Node, direction: Node) -> Node:
    return moved(parameter, times(lr, working(direction)))


def slope_of(numbers: HyperParameters, weight_decay: float, parameter: Var, gradient: Var) -> Node:
    if not weight_decay:
        return node_of(gradient)
    decay = numbers.read("weight_decay", weight_decay)
    return add_scaled((node_of(gradient), decay, node_of(parameter)))


def counted(steps: Var) -> Node:
    return ew.plus(setting_node(steps), 1)


def descent_updates(
    numbers: HyperParameters, lr: float, weight_decay: float, rows: Sequence[Sequence[Var]]
) -> Updates:
    """A step against the gradient, for rows of a parameter and its gradient."""
    rate = numbers.read("lr", lr)
    return [
        (p, descend((node_of(p), rate, slope_of(numbers, weight_decay, p, gradient))))
        for p, gradient in rows
    ]


class MomentumSettings(NamedTuple):
    lr: float
    momentum: float
    weight_decay: float
    dampening: float
    nesterov: bool


def momentum_updates(
    numbers: HyperParameters,
    settings: MomentumSettings,
    steps: Var | None,
    rows: Sequence[Sequence[Var]],
) -> Updates:
    """For rows of a parameter, its gradient and its velocity. Only dampening needs `steps`."""
    lr, momentum, weight_decay, dampening, nesterov = settings
    rate, kept = numbers.read("lr", lr), numbers.read("momentum", momentum)
    updates: Updates = []
    intake = None
    if steps is not None:
        # The velocity starts as the first gradient, undamped.
        later = numbers.read("intake", 1 - dampening)
        intake = ew.select(
            ew.compare("equal", setting_node(steps), 0), literal_like(1, later), later
        )
        updates.append((steps, counted(steps)))
    for parameter, gradient, velocity in rows:
        slope = slope_of(numbers, weight_decay, parameter, gradient)
        push = slope if intake is None else scaled((intake, slope))
        direction = add_scaled((push, kept, node_of(velocity)))
        updates.append((velocity, direction))
        if nesterov:
            direction = add_scaled((slope, kept, direction))
        updates.append((parameter, descend((node_of(parameter), rate, direction))))
    return updates
