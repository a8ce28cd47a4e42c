"""Rough costs of the elementwise operators, in units of one vector addition."""

from __future__ import annotations

EXPENSIVE = 12

_COSTS = {
    **dict.fromkeys(("divide", "sqrt", "round"), 4),
    **dict.fromkeys(("exp", "log"), EXPENSIVE),
    **dict.fromkeys(("sigmoid", "tanh", "erf"), 18),
    **dict.fromkeys(("floor_divide", "mod", "philox"), 50),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan", "pow"), 60),
    **dict.fromkeys(("sinh", "cosh", "asinh", "acosh", "atanh"), 60),
}


def cost_of(op: str) -> int:
    return _COSTS.get(op, 1)
