"""Index expressions evaluated on numbers or NumPy arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jtvm.ir.expr import Atom, Expr

# Floats beyond this are out of every tensor's range, and converting them would be undefined.
LARGEST_INDEX = 2.0**62


def _truncated_divide(a: Any, b: Any) -> Any:
    return np.sign(a) * np.sign(b) * (np.abs(a) // np.maximum(np.abs(b), 1))


def _truncate(x: Any) -> Any:
    return np.where(np.abs(x) < LARGEST_INDEX, x, -LARGEST_INDEX).astype("int64")


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "div": lambda x, divisor: x // divisor,
    "mod": lambda x, divisor: x % divisor,
    "mul": np.multiply,
    "truncdiv": _truncated_divide,
    "min": np.minimum,
    "select": np.where,
    "ge0": lambda x: np.int64(x >= 0),
    "eq0": lambda x: np.int64(x == 0),
    "and": lambda *parts: functools.reduce(np.multiply, parts),
    "float": np.float64,
    "tofloat": np.float64,
    "trunc": _truncate,
    "fadd": np.add,
    "fsub": np.subtract,
    "fmul": np.multiply,
    "fdiv": np.divide,
    "fmin": np.minimum,
    "fmax": np.maximum,
    "fless": lambda a, b: np.int64(a < b),
    "fless_equal": lambda a, b: np.int64(a <= b),
    "fequal": lambda a, b: np.int64(a == b),
}


def evaluate(x: Expr, variable: Callable[[Atom, list[Any]], Any]) -> Any:
    """The value of `x`. `variable` gives that of an axis, argument or lookup, from its args."""
    total: Any = x.const
    for atom, factor in x.terms.items():
        args = [evaluate(arg, variable) for arg in atom.args]
        function = _FUNCTIONS.get(atom.op)
        total = total + factor * (function(*args, *atom.data) if function else variable(atom, args))
    return total
