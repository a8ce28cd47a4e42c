"""Initial values for an existing Var, which keeps its shape, dtype and marks, and is returned."""

from __future__ import annotations

import math

from jtvm.init import fresh
from jtvm.init.fans import calculate_std
from jtvm.var import Var


def constant_(var: Var, value: float = 0.0) -> Var:
    return var.assign(fresh.constant(var.shape, var.dtype, value))


fill = constant_


def zero_(var: Var) -> Var:
    return constant_(var, 0)


def one_(var: Var) -> Var:
    return constant_(var, 1)


def eye_(var: Var) -> Var:
    return var.assign(fresh.eye(var.shape, var.dtype))


def uniform_(var: Var, low: float = 0, high: float = 1) -> Var:
    return var.assign(fresh.uniform(var.shape, var.dtype, low, high))


def random_(var: Var) -> Var:
    """Uniform on [0, 1)."""
    return uniform_(var)


def gauss_(var: Var, mean: float = 0.0, std: float = 1.0) -> Var:
    return var.assign(fresh.gauss(var.shape, var.dtype, mean, std))


def invariant_uniform_(var: Var, mode: str = "fan_in") -> Var:
    return var.assign(fresh.invariant_uniform(var.shape, var.dtype, mode))


def relu_invariant_gauss_(var: Var, mode: str = "fan_in") -> Var:
    return var.assign(fresh.relu_invariant_gauss(var.shape, var.dtype, mode))


def xavier_uniform_(var: Var, gain: float = 1.0) -> Var:
    return var.assign(fresh.xavier_uniform(var.shape, var.dtype, gain))


def xavier_gauss_(var: Var, gain: float = 1.0) -> Var:
    return var.assign(fresh.xavier_gauss(var.shape, var.dtype, gain))


def kaiming_uniform_(
    var: Var, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Var:
    """Uniform in `±gain * sqrt(3 / fan)`. `a` is the slope of a leaky ReLU."""
    bound = math.sqrt(3) * calculate_std(var, mode, nonlinearity, a)
    return uniform_(var, -bound, bound)


def kaiming_normal_(
    var: Var, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Var:
    """Normal with deviation `gain / sqrt(fan)`. `a` is the slope of a leaky ReLU."""
    return gauss_(var, 0.0, calculate_std(var, mode, nonlinearity, a))
