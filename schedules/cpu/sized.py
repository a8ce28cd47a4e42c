"""Schedules for kernels with sizes that are known only at run time. It needs no TVM."""

from __future__ import annotations

import dataclasses
from typing import Any

from jtvm.ir import sizes
from jtvm.ir.kernel import Kernel
from jtvm.ir.polynomials import Factor
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.template import Schedule, Template


def default_config(template: Template, kernel: Kernel, target: CpuTarget) -> dict[str, int]:
    """The default for the typical sizes. It is valid for all if they have the same space."""
    usual = kernel.with_sizes(sizes.typical)
    if template.space(usual, target) != template.space(kernel, target):
        raise sizes.UndecidedError(f"the knobs of a {template.name} kernel depend on its sizes")
    return template.default(usual, target)


def general_schedule(
    template: Template, kernel: Kernel, target: CpuTarget
) -> tuple[Schedule, tuple[int, ...]]:
    """Like `Template.schedule`, but the arguments that it adds may be sizes of the plan."""
    prepared, numbers = template.prepare(kernel)
    slots: dict[Factor, int] = {}

    def as_argument(symbol: Factor) -> Any:
        slot = slots.setdefault(symbol, prepared.arguments + len(slots))
        return sizes.symbol(slot, symbol.low, symbol.high, symbol.typical)

    own = prepared.with_sizes(lambda size: sizes.replaced(size, as_argument))
    own = dataclasses.replace(own, arguments=prepared.arguments + len(slots))
    config = tuple(sorted(default_config(template, own, target).items()))
    symbols = (sizes.symbol(s.operands, s.low, s.high, s.typical) for s in slots)
    return Schedule(template, own, config), (*numbers, *symbols)
