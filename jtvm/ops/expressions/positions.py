"""The integers and conditions of a tensor expression that depend on its loops alone."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jtvm.ir import expr
from jtvm.ir.dtypes import FLOATS, Shape, value_range
from jtvm.ir.evaluate import evaluate
from jtvm.ir.expr import Atom, Expr
from jtvm.ir.tensor_program import Scalar


def opposite(condition: Expr) -> Expr:
    """`expr.negation`, in which two negations cancel."""
    atom = condition.atom
    if atom and atom.op == "eq0" and (atom.args[0].low, atom.args[0].high) == (0, 1):
        return atom.args[0]
    return expr.negation(condition)


def _by_positive(function: Callable[[Expr, int], Expr]) -> Callable[[Expr, Expr], Expr | None]:
    return lambda a, b: function(a, b.const) if b.is_const and b.const > 0 else None


_FUNCTIONS: dict[str, Callable[..., Expr | None]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": _by_positive(operator.floordiv),
    "mod": _by_positive(operator.mod),
    "divide": expr.truncated_divide,
    "fmod": expr.truncated_modulo,
    "minimum": expr.minimum,
    "maximum": expr.maximum,
    "less": expr.less,
    "less_equal": lambda a, b: expr.non_negative(b - a),
    "greater": lambda a, b: expr.less(b, a),
    "greater_equal": lambda a, b: expr.non_negative(a - b),
    "equal": expr.equal,
    "not_equal": lambda a, b: opposite(expr.equal(a, b)),
    "logical_and": lambda a, b: expr.all_of([a, b]),
    "logical_or": lambda a, b: opposite(expr.all_of([opposite(a), opposite(b)])),
    "logical_not": opposite,
    "select": expr.select,
    "cast": lambda x: x,
    "likely": lambda x: x,
}
_LONGEST_TEXT = 4000


def operator_of(scalar: Scalar) -> str:
    """On bools, `&`, `|` and `~` are the logical operators."""
    return scalar.op.replace("bitwise", "logical") if scalar.dtype == "bool" else scalar.op


class Positions:
    def __init__(self, domain: Shape) -> None:
        self._axes = expr.axes_of(domain)
        self._known: dict[Scalar, Expr | None] = {}

    def of(self, scalar: Scalar) -> Expr | None:
        """None if it reads data, is a float, or might wrap around in its dtype."""
        if scalar not in self._known:
            found = None if scalar.dtype in FLOATS else self._built(scalar)
            lowest, highest = value_range(scalar.dtype)
            fits = found and lowest <= found.low and found.high <= min(highest, 2**62)
            self._known[scalar] = found if fits and len(repr(found)) < _LONGEST_TEXT else None
        return self._known[scalar]

    def _built(self, scalar: Scalar) -> Expr | None:
        if scalar.op == "number":
            return expr.const(int(scalar.value))
        if scalar.op == "axis":
            return self._axes[int(scalar.value)]
        function = _FUNCTIONS.get(operator_of(scalar))
        args = list(map(self.of, scalar.args)) if function else []
        return function(*args) if function and all(args) else None


@functools.lru_cache(1024)
def stray_index(index: Expr, size: int, reached: Expr) -> int | None:
    """A value outside `0..size - 1` that the index takes where `reached` holds, if there is one."""
    conditions = expr.conjuncts(reached)
    if set(expr.conjuncts(expr.inside([index], [size]))) <= set(conditions):
        return None
    # Conditions on unrelated loops are tried apart, which keeps the grids small.
    groups = [(index.axes, [expr.negation(expr.inside([index], [size]))])]
    for condition in conditions:
        related = [group for group in groups if group[0] & condition.axes]
        axes = condition.axes.union(*(axes for axes, _ in related))
        members = [condition, *(member for _, group in related for member in group)]
        groups = [*(group for group in groups if group not in related), (axes, members)]
    strays = []
    for axes, members in groups:
        grid = functools.partial(_coordinates, sorted(axes))
        holds = np.asarray(evaluate(expr.all_of(members), grid), bool)
        if not holds.any():
            return None
        if index.axes <= axes:
            values, holds = np.broadcast_arrays(evaluate(index, grid), holds)
            strays = values[holds]
    return int(strays[0])


def _coordinates(axes: list[int], atom: Atom, _: list[Any]) -> Any:
    number, extent = atom.data
    return np.arange(extent).reshape([-1 if n == number else 1 for n in axes])
