"""Rough costs of the elementwise operators, in units of one vector addition."""

from __future__ import annotations

EXPENSIVE = 12
SCALAR_CALL = 50

_COSTS = {
    **dict.fromkeys(("divide", "sqrt", "round"), 4),
    **dict.fromkeys(("exp", "log"), EXPENSIVE),
    **dict.fromkeys(("sigmoid", "tanh", "erf"), 18),
    **dict.fromkeys(("floor_divide", "mod", "philox"), SCALAR_CALL),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan", "pow"), SCALAR_CALL),
    **dict.fromkeys(("sinh", "cosh", "asinh", "acosh", "atanh"), SCALAR_CALL),
}


def cost_of(op: str) -> int:
    return _COSTS.get(op, 1)
