"""The arithmetic of the optimizers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from jtvm import ops
from jtvm.graph import elementwise as ew
from jtvm.graph.node import Node
from jtvm.graph.shapes import stretch
from jtvm.graph.sources import literal_like
from jtvm.ir.dtypes import Shape
from jtvm.var import Var, node_of, wrap
from jtvm.var.promotion import working_float

# Each pair is a Var of the state, and the value that the step gives it.
Updates = list[tuple[Var, Var]]


class HyperParameters:
    """Numbers kept as stored Vars, so that a new value runs the same plan."""

    def __init__(self) -> None:
        self._stored: dict[tuple[str, str], tuple[float, Var]] = {}

    def read(self, name: str, value: float, shape: Shape, dtype: str) -> Node:
        """The number `name` in every place of `shape`. It is written first if `value` is new."""
        entry = self._stored.get((name, dtype))
        if entry is None or entry[0] != value:
            entry = self._stored[name, dtype] = value, ops.array([value], dtype).stop_grad()
        return stretch(node_of(entry[1]), shape)

    def times(self, name: str, value: float, x: Node) -> Node:
        return ew.mul(x, self.read(name, value, x.shape, x.dtype))


def _decayed(
    numbers: HyperParameters, weight_decay: float, parameter: Var, gradient: Var
) -> tuple[Node, Node]:
    """The parameter and its gradient with the decay added, both in the working dtype."""
    weights = node_of(parameter)
    dtype = working_float(weights.dtype)
    weights, slope = ew.cast(weights, dtype), ew.cast(node_of(gradient), dtype)
    if weight_decay:
        slope = ew.add(slope, numbers.times("weight_decay", weight_decay, weights))
    return weights, slope


def _moved(parameter: Var, weights: Node, descent: Node) -> tuple[Var, Var]:
    return parameter, wrap(ew.cast(ew.sub(weights, descent), node_of(parameter).dtype))


def _counted(steps: Var) -> Node:
    count = node_of(steps)
    return ew.add(count, literal_like(1, count))


def descent_updates(
    numbers: HyperParameters, lr: float, weight_decay: float, rows: Sequence[Sequence[Var]]
) -> Updates:
    """A step against the gradient, for rows of a parameter and its gradient."""
    updates = []
    for parameter, gradient in rows:
        weights, slope = _decayed(numbers, weight_decay, parameter, gradient)
        updates.append(_moved(parameter, weights, numbers.times("lr", lr, slope)))
    return updates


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
    updates, intake = [], None
    if steps is not None:
        # The velocity starts as the first gradient, undamped.
        later = numbers.read("intake", 1 - dampening, (1,), "float64")
        intake = ew.select(ew.compare("equal", node_of(steps), 0), literal_like(1, later), later)
        updates.append((steps, wrap(_counted(steps))))
    for parameter, gradient, velocity in rows:
        weights, slope = _decayed(numbers, weight_decay, parameter, gradient)
        push = slope if intake is None else ew.mul(slope, _spread(intake, slope))
        kept = numbers.times("momentum", momentum, ew.cast(node_of(velocity), slope.dtype))
        direction = ew.add(kept, push)
        updates.append((velocity, wrap(direction)))
        if nesterov:
            direction = ew.add(slope, numbers.times("momentum", momentum, direction))
        updates.append(_moved(parameter, weights, numbers.times("lr", lr, direction)))
    return updates


def _spread(number: Node, like: Node) -> Node:
    return stretch(ew.cast(number, like.dtype), like.shape)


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
    updates = [(steps, wrap(count))]
    corrected = _bias_corrected(numbers, settings, count)
    # Parameters of one shape and dtype share the views of the coefficients.
    views: dict[tuple[Shape, str], list[Node]] = {}
    narrowed: dict[str, list[Node]] = {}
    for parameter, gradient, first, second in rows:
        weights, slope = _decayed(numbers, settings.weight_decay, parameter, gradient)
        shape, dtype = slope.shape, slope.dtype
        if dtype not in narrowed:
            rates = _averaging_rates(numbers, settings, dtype)
            narrowed[dtype] = [*rates, *(ew.cast(number, dtype) for number in corrected)]
        if (shape, dtype) not in views:
            views[shape, dtype] = [stretch(number, shape) for number in narrowed[dtype]]
        keep1, take1, keep2, take2, lr, eps = views[shape, dtype]
        mean = ew.add(ew.mul(ew.cast(node_of(first), dtype), keep1), ew.mul(slope, take1))
        square = ew.mul(ew.mul(slope, take2), slope)
        square = ew.add(ew.mul(ew.cast(node_of(second), dtype), keep2), square)
        descent = ew.div(ew.mul(mean, lr), ew.add(ew.unary("sqrt", square), eps))
        updates += (first, wrap(mean)), (second, wrap(square)), _moved(parameter, weights, descent)
    return updates


def _averaging_rates(numbers: HyperParameters, settings: AdamSettings, dtype: str) -> list[Node]:
    """`1 - beta` is a number of its own, because in float32 that difference has few digits."""
    beta1, beta2 = settings.beta1, settings.beta2
    rates = {"beta1": beta1, "1-beta1": 1 - beta1, "beta2": beta2, "1-beta2": 1 - beta2}
    return [numbers.read(name, value, (1,), dtype) for name, value in rates.items()]


def _bias_corrected(numbers: HyperParameters, settings: AdamSettings, count: Node) -> list[Node]:
    """The learning rate and eps, with the corrections of both averages folded into them."""
    one = literal_like(1, count)
    first, second = (
        ew.sub(one, ew.binary("pow", numbers.read(name, beta, (1,), "float64"), count))
        for name, beta in (("beta1", settings.beta1), ("beta2", settings.beta2))
    )
    root = ew.unary("sqrt", second)
    lr = numbers.times("lr", settings.lr, ew.div(root, first))
    return [lr, numbers.times("eps", settings.eps, root)]
