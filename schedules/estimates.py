"""How large and how costly a kernel is, for defaults and searches. It needs no TVM."""

from __future__ import annotations

from collections.abc import Iterable

from jtvm.ir import expr
from jtvm.ir.costs import EXPENSIVE, SCALAR_CALL, cost_of
from jtvm.ir.expr import Expr
from jtvm.ir.kernel import Apply, Kernel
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


def cost_per_point(kernel: Kernel) -> int:
    """The operations in the innermost loop, were there one."""
    everywhere = max(map(len, kernel.value_axes))
    inner = (
        v
        for v, axes in zip(kernel.values, kernel.value_axes, strict=True)
        if len(axes) == everywhere
    )
    return len(kernel.stores) + sum(cost_of(v.op) if isinstance(v, Apply) else 1 for v in inner)


def vectors_in_flight(kernel: Kernel) -> int:
    """How many vectors to compute side by side, so that a long formula does not wait on itself."""
    costs = (
        cost_of(value.op)
        for value, axes in zip(kernel.values, kernel.value_axes, strict=True)
        if isinstance(value, Apply) and axes
    )
    # The costliest operators are calls for one element at a time, which gain nothing.
    return 4 if EXPENSIVE <= max(costs, default=0) < SCALAR_CALL else 1
