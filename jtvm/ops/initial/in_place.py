"""Initial values for an existing Var, which keeps its shape, dtype and marks, and is returned."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from jtvm.errors import DTypeError
from jtvm.ops.initial import fresh
from jtvm.ops.initial.fans import calculate_std
from jtvm.var.handle import Handle
from jtvm.var.operands import placement_of

if TYPE_CHECKING:
    from jtvm.var.variable import Var


def _refill(var: Var, make: Callable[..., Var], *arguments: object) -> Var:
    if not isinstance(var, Handle):
        raise DTypeError(f"init fills a Var, such as layer.weight, not a {type(var).__name__}")
    return var.assign(make(var.shape, var.dtype, *arguments, device=placement_of(var)))


def constant_(var: Var, value: float = 0.0, *, val: float | None = None) -> Var:
    """`val` is PyTorch's name for `value`."""
    return _refill(var, fresh.constant, value if val is None else val)


fill = constant_


def zero_(var: Var) -> Var:
    """Assign zeros."""
    return constant_(var, 0)


def one_(var: Var) -> Var:
    """Assign ones."""
    return constant_(var, 1)


def eye_(var: Var) -> Var:
    """Assign the identity matrix."""
    return _refill(var, fresh.eye)


def uniform_(
    var: Var, low: float = 0, high: float = 1, *, a: float | None = None, b: float | None = None
) -> Var:
    """`a` and `b` are PyTorch's names for `low` and `high`."""
    return _refill(var, fresh.uniform, low if a is None else a, high if b is None else b)


def random_(var: Var) -> Var:
    """Uniform on [0, 1)."""
    return uniform_(var)


def gauss_(var: Var, mean: float = 0.0, std: float = 1.0) -> Var:
    """Assign normal numbers."""
    return _refill(var, fresh.gauss, mean, std)


def trunc_normal_(
    var: Var, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Var:
    """Normal, but within `[a, b]`. The bounds are values, and not multiples of `std`."""
    return _refill(var, fresh.truncated_gauss, mean, std, a, b)


def invariant_uniform_(var: Var, mode: str = "fan_in") -> Var:
    """Assign the numbers of `invariant_uniform`."""
    return _refill(var, fresh.invariant_uniform, mode)


def relu_invariant_gauss_(var: Var, mode: str = "fan_in") -> Var:
    """Assign the numbers of `relu_invariant_gauss`."""
    return _refill(var, fresh.relu_invariant_gauss, mode)


def xavier_uniform_(var: Var, gain: float = 1.0) -> Var:
    """Assign the numbers of `xavier_uniform`."""
    return _refill(var, fresh.xavier_uniform, gain)


def xavier_gauss_(var: Var, gain: float = 1.0) -> Var:
    """Assign the numbers of `xavier_gauss`."""
    return _refill(var, fresh.xavier_gauss, gain)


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
