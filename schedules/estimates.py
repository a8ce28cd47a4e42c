"""How large and how costly a kernel is, for defaults and searches. It needs no TVM."""

from __future__ import annotations

from collections.abc import Iterable

from jtvm.ir import expr
from jtvm.ir.costs import EXPENSIVE, SCALAR_CALL, cost_of
from jtvm.ir.expr import Expr
from jtvm.ir.kernel import Apply, Kernel, Value
from jtvm.ir.sizes import typical

# What an extent that is only known at run time counts as, in estimates.
_TYPICAL_EXTENT = 256


def estimated_volume(kernel: Kernel, axes: Iterable[int]) -> int:
    volume = 1
    for n in axes:
        volume *= typical(kernel.extents[n].const) or _TYPICAL_EXTENT
    return volume


def exact_volume(kernel: Kernel, axes: Iterable[int]) -> Expr:
    volume = expr.const(1)
    for n in axes:
        volume = volume * kernel.extents[n]
    return volume


def formula_of(kernel: Kernel) -> str:
    """The kernel's loops and operators, without their sizes."""
    steps = [v.op if isinstance(v, Apply) else type(v).__name__ for v in kernel.values]
    return f"{len(kernel.extents)} {kernel.reduced} {kernel.values[-1].dtype} {' '.join(steps)}"


def _innermost(kernel: Kernel) -> list[Value]:
    everywhere = max(map(len, kernel.value_axes))
    pairs = zip(kernel.values, kernel.value_axes, strict=True)
    return [value for value, axes in pairs if len(axes) == everywhere]


def cost_per_point(kernel: Kernel) -> int:
    """The operations in the innermost loop, were there one."""
    inner = _innermost(kernel)
    return len(kernel.stores) + sum(cost_of(v.op) if isinstance(v, Apply) else 1 for v in inner)


def cost_per_vector(kernel: Kernel, lanes: int) -> int:
    """The costliest functions of float64 are a library's calls, one for each lane."""
    doubles = (v for v in _innermost(kernel) if isinstance(v, Apply) and v.dtype == "float64")
    calls = sum(cost_of(value.op) == SCALAR_CALL for value in doubles)
    return cost_per_point(kernel) + calls * SCALAR_CALL * (lanes - 1)


def count_long_formulas(kernel: Kernel) -> int:
    """The operators that take dozens of instructions."""
    return sum(isinstance(v, Apply) and cost_of(v.op) >= EXPENSIVE for v in kernel.values)


def vectors_in_flight(kernel: Kernel) -> int:
    """How many vectors to compute side by side, so that a long formula does not wait on itself."""
    costs = (
        cost_of(value.op)
        for value, axes in zip(kernel.values, kernel.value_axes, strict=True)
        if isinstance(value, Apply) and axes
    )
    # The costliest operators are calls for one element at a time, which gain nothing.
    return 4 if EXPENSIVE <= max(costs, default=0) < SCALAR_CALL else 1
