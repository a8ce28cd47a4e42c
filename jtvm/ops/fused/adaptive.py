"""The arithmetic of the optimizers that divide by the root of an averaged square."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from jtvm.graph import elementwise as ew
from jtvm.graph.macros import macro
from jtvm.graph.node import Node
from jtvm.graph.sources import literal_like
from jtvm.ops.fused.updates import (
    HyperParameters,
    add_scaled,
    counted,
    descend,
    moved,
    slope_of,
    spread,
    times,
    working,
)
from jtvm.ops.step import Updates
from jtvm.var import Var, node_of


class AdamSettings(NamedTuple):
    lr: float
    eps: float
    beta1: float
    beta2: float
    weight_decay: float
    is_decoupled: bool


def adam_updates(
    numbers: HyperParameters, settings: AdamSettings, steps: Var, rows: Sequence[Sequence[Var]]
) -> Updates:
    """For rows of a parameter, its gradient, and the averages of the gradient and its square."""
    count = counted(steps)
    updates: Updates = [(steps, count)]
    beta1, beta2, lr, eps = (
        numbers.read(name, getattr(settings, name)) for name in ("beta1", "beta2", "lr", "eps")
    )
    kept, coupled = None, settings.weight_decay
    if coupled and settings.is_decoupled:
        kept, coupled = ew.one_minus(ew.mul(lr, numbers.read("weight_decay", coupled))), 0
    lr, eps = _corrected_lr((count, lr, beta1, beta2)), _corrected_eps((count, eps, beta2))
    for parameter, gradient, first, second in rows:
        slope = slope_of(numbers, coupled, parameter, gradient)
        mean = _average((node_of(first), beta1, slope), 1)
        square = _average((node_of(second), beta2, slope), 2)
        operands = node_of(parameter), mean, square, lr, eps
        new = _adam_step(operands if kept is None else (*operands, kept))
        updates += (first, mean), (second, square), (parameter, new)
    return updates


@macro
def _average(power: int, old: Node, beta: Node, slope: Node) -> Node:
    """`1 - beta` is taken in float64, because in float32 that difference has few digits."""
    slope = working(slope)
    new = times(ew.one_minus(beta), slope)
    return ew.add(times(beta, ew.cast(old, slope.dtype)), ew.mul(new, slope) if power == 2 else new)


@macro
def _adam_step(
    parameter: Node, mean: Node, square: Node, lr: Node, eps: Node, kept: Node | None = None
) -> Node:
    start = parameter if kept is None else times(kept, working(parameter))
    return ew.cast(moved(start, _over_root(times(lr, mean), square, eps)), parameter.dtype)


def _over_root(x: Node, square: Node, eps: Node) -> Node:
    return ew.div(x, ew.add(ew.unary("sqrt", square), spread(eps, square)))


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


class RMSpropSettings(NamedTuple):
    lr: float
    eps: float
    alpha: float
    weight_decay: float
    momentum: float
    centered: bool


def rmsprop_updates(
    numbers: HyperParameters, settings: RMSpropSettings, rows: Sequence[Sequence[Var]]
) -> Updates:
    """For rows of a parameter, its gradient, and the average of the square.

    The average of the gradient follows if it is centered, and the velocity if it has momentum.
    """
    lr, eps, alpha = (numbers.read(n, getattr(settings, n)) for n in ("lr", "eps", "alpha"))
    updates: Updates = []
    for parameter, gradient, second, *others in rows:
        slope = slope_of(numbers, settings.weight_decay, parameter, gradient)
        averages = [_average((node_of(second), alpha, slope), 2)]
        updates.append((second, averages[0]))
        if settings.centered:
            averages.append(_average((node_of(others[0]), alpha, slope), 1))
            updates.append((others[0], averages[1]))
        direction = _standardised((slope, eps, *averages))
        if settings.momentum:
            kept = numbers.read("momentum", settings.momentum)
            direction = add_scaled((direction, kept, node_of(others[-1])))
            updates.append((others[-1], direction))
        updates.append((parameter, descend((node_of(parameter), lr, direction))))
    return updates


@macro
def _standardised(slope: Node, eps: Node, square: Node, mean: Node | None = None) -> Node:
    if mean is not None:
        # Rounding can take the variance of a steady gradient below zero.
        square = ew.unary("relu", ew.sub(square, ew.mul(mean, mean)))
    return _over_root(working(slope), square, eps)


class AdanSettings(NamedTuple):
    lr: float
    eps: float
    weight_decay: float
    beta1: float
    beta2: float
    beta3: float


def adan_updates(
    numbers: HyperParameters, settings: AdanSettings, steps: Var, rows: Sequence[Sequence[Var]]
) -> Updates:
    """For rows of a parameter, its gradient, its three averages, and the gradient before."""
    count = counted(steps)
    updates: Updates = [(steps, count)]
    lr, eps, decay, beta1, beta2, beta3 = map(numbers.read, settings._fields, settings)
    rates = (
        _corrected_lr((count, lr, beta1, beta3)),
        _corrected_lr((count, ew.mul(lr, beta2), beta2, beta3)),
        _corrected_eps((count, eps, beta3)),
        ew.add(ew.mul(lr, decay), literal_like(1, lr)),
    )
    for parameter, gradient, first, changes, second, previous in rows:
        slope = working(node_of(gradient))
        change = ew.sub(slope, ew.cast(node_of(previous), slope.dtype))
        mean = _average((node_of(first), beta1, slope), 1)
        trend = _average((node_of(changes), beta2, change), 1)
        square = _average((node_of(second), beta3, add_scaled((slope, beta2, change))), 2)
        new = _adan_step((node_of(parameter), mean, trend, square, *rates))
        updates += (first, mean), (changes, trend), (second, square), (parameter, new)
        updates.append((previous, ew.unary("copy", slope)))
    return updates


@macro
def _adan_step(parameter: Node, mean: Node, trend: Node, square: Node, *rates: Node) -> Node:
    mean_lr, trend_lr, eps, divisor = rates
    descent = _over_root(ew.add(times(mean_lr, mean), times(trend_lr, trend)), square, eps)
    new = ew.sub(working(parameter), descent)
    return ew.cast(ew.div(new, spread(divisor, new)), parameter.dtype)
