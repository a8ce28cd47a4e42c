"""The arithmetic of the optimizers."""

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


def _working(x: Node) -> Node:
    return ew.cast(x, working_float(x.dtype))


def _spread(number: Node, like: Node) -> Node:
    return stretch(ew.cast(number, like.dtype), like.shape)


def _times(number: Node, x: Node) -> Node:
    return ew.mul(x, _spread(number, x))


def _moved(parameter: Node, descent: Node) -> Node:
    return ew.cast(ew.sub(_working(parameter), descent), parameter.dtype)


@macro
def _add_scaled(base: Node, number: Node, x: Node) -> Node:
    return ew.add(_working(base), _times(number, _working(x)))


@macro
def _scaled(number: Node, x: Node) -> Node:
    return _times(number, _working(x))


@macro
def _descend(parameter: Node, lr: Node, direction: Node) -> Node:
    return _moved(parameter, _times(lr, _working(direction)))


def _slope(numbers: HyperParameters, weight_decay: float, parameter: Var, gradient: Var) -> Node:
    if not weight_decay:
        return node_of(gradient)
    decay = numbers.read("weight_decay", weight_decay)
    return _add_scaled((node_of(gradient), decay, node_of(parameter)))


def _counted(steps: Var) -> Node:
    count = setting_node(steps)
    return ew.add(count, literal_like(1, count))


def descent_updates(
    numbers: HyperParameters, lr: float, weight_decay: float, rows: Sequence[Sequence[Var]]
) -> Updates:
    """A step against the gradient, for rows of a parameter and its gradient."""
    rate = numbers.read("lr", lr)
    return [
        (p, _descend((node_of(p), rate, _slope(numbers, weight_decay, p, gradient))))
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
        updates.append((steps, _counted(steps)))
    for parameter, gradient, velocity in rows:
        slope = _slope(numbers, weight_decay, parameter, gradient)
        push = slope if intake is None else _scaled((intake, slope))
        direction = _add_scaled((push, kept, node_of(velocity)))
        updates.append((velocity, direction))
        if nesterov:
            direction = _add_scaled((slope, kept, direction))
        updates.append((parameter, _descend((node_of(parameter), rate, direction))))
    return updates


class AdamSettings(NamedTuple):
    lr: float
    eps: float
    beta1: float
    beta2: float
    weight_decay: float


def adam_updates(
    numbers: HyperParameters, settings: AdamSettings, steps: Var, rows: Sequence[Sequence[Var]]
) -> Updates:
    """For rows of a parameter, its gradient, and the averages of the gradient and its square."""
    count = _counted(steps)
    updates: Updates = [(steps, count)]
    beta1, beta2, lr, eps = (
        numbers.read(name, getattr(settings, name)) for name in ("beta1", "beta2", "lr", "eps")
    )
    lr, eps = _corrected_lr((count, lr, beta1, beta2)), _corrected_eps((count, eps, beta2))
    for parameter, gradient, first, second in rows:
        slope = _slope(numbers, settings.weight_decay, parameter, gradient)
        mean = _average((node_of(first), beta1, slope), 1)
        square = _average((node_of(second), beta2, slope), 2)
        moved = _adam_step((node_of(parameter), mean, square, lr, eps))
        updates += (first, mean), (second, square), (parameter, moved)
    return updates


@macro
def _average(power: int, old: Node, beta: Node, slope: Node) -> Node:
    """`1 - beta` is taken in float64, because in float32 that difference has few digits."""
    slope = _working(slope)
    new = _times(ew.one_minus(beta), slope)
    return ew.add(
        _times(beta, ew.cast(old, slope.dtype)), ew.mul(new, slope) if power == 2 else new
    )


@macro
def _adam_step(parameter: Node, mean: Node, square: Node, lr: Node, eps: Node) -> Node:
    deviation = ew.add(ew.unary("sqrt", square), _spread(eps, square))
    return _moved(parameter, ew.div(_times(lr, mean), deviation))


def _correction(beta: Node, count: Node) -> Node:
    return ew.one_minus(ew.binary("pow", beta, count))


@macro
def _corrected_lr(count: Node, lr: Node, beta1: Node, beta2: Node) -> Node:
    """The corrections of both averages are folded into the learning rate and eps."""
    root = ew.unary("sqrt", _correction(beta2, count))
    return ew.mul(lr, ew.div(root, _correction(beta1, count)))


@macro
def _corrected_eps(count: Node, eps: Node, beta2: Node) -> Node:
    return ew.mul(eps, ew.unary("sqrt", _correction(beta2, count)))
