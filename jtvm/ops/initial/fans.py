"""How widely a weight should be spread, from its shape and the activation after it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from jtvm.errors import ArgumentError, ShapeError

if TYPE_CHECKING:
    from jtvm.var.variable import Var

_LINEAR = ("linear", *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)))
_GAINS = {
    **dict.fromkeys(_LINEAR, 1.0),
    "sigmoid": 1.0,
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def fan(shape: Sequence[int], mode: str) -> int:
    """For a weight `[out, in, ...]`, the connections of one output ("fan_in") or input."""
    if mode not in ("fan_in", "fan_out"):
        raise ArgumentError(f"mode is 'fan_in' or 'fan_out', not {mode!r}")
    if not isinstance(shape, Sequence) or len(shape) < 2:
        raise ShapeError(f"this initialisation needs a shape [out, in, ...], not {shape}")
    # An empty weight has no values, so any spread will do.
    return max(shape[1 if mode == "fan_in" else 0] * math.prod(shape[2:]), 1)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that makes up for what the activation takes from the variance."""
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else param
        return math.sqrt(2 / (1 + slope**2))
    if nonlinearity not in _GAINS:
        known = ", ".join([*_GAINS, "leaky_relu"])
        raise ArgumentError(f"nonlinearity is one of {known}, not {nonlinearity!r}")
    return _GAINS[nonlinearity]


def calculate_std(var: Var, mode: str, nonlinearity: str, param: float = 0.01) -> float:
    """`gain / sqrt(fan)`."""
    return calculate_gain(nonlinearity, param) / math.sqrt(fan(var.shape, mode))
