"""The `loop_nest` template, whose knobs are Jittor's. It needs no TVM."""

from __future__ import annotations

import re
from collections.abc import Sequence

from jtvm.ir.expr import Expr, position_among
from jtvm.ir.kernel import Kernel
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.loops import memory_order
from jtvm.schedules.search_space import SearchSpace
from jtvm.schedules.template import Config, Template

_LOOP_KNOB = re.compile(r"(split|order)[0-9]+")


def _is_dense(kernel: Kernel, offset: Expr) -> bool:
    return offset == position_among(memory_order(kernel, offset.axes, [offset]), kernel.lengths)


class LoopNest(Template):
    """A map or a reduction as plain tensor expressions over its logical loops.

    `splitN=s` cuts loop N into blocks of `s`, and the inner loop takes the next free number.
    Loops are placed in the order of their numbers, loop N going `orderN` places before the end.
    """

    name = "loop_nest"
    emitter = "jtvm.schedules.cpu.loop_nest"
    # It writes its outputs one after another.
    can_overwrite = False

    def takes(self, kernel: Kernel) -> bool:
        if kernel.is_scatter or kernel.along_row:
            return False
        # A tensor expression fills its buffer, where a step of a sweep may write one block.
        return all(_is_dense(kernel, store.offset) for store in kernel.stores)

    def prepare(self, kernel: Kernel) -> tuple[Kernel, tuple[int, ...]]:
        return kernel, ()

    def default(self, kernel: Kernel, target: CpuTarget) -> dict[str, int]:
        return {}

    def space(self, kernel: Kernel, target: CpuTarget) -> dict[str, Sequence[int]]:
        loops = len(kernel.extents)
        splits = {f"split{n}": range(1, 1 << 31) for n in range(loops)}
        return {**splits, **{f"order{n}": range(n + 1) for n in range(2 * loops)}}

    def search_space(self, kernel: Kernel, target: CpuTarget) -> SearchSpace:
        """Empty: the named tuners propose its candidates."""
        return SearchSpace({})


LOOP_NEST = LoopNest()


def wants_loop_nest(options: Config) -> bool:
    return any(_LOOP_KNOB.fullmatch(knob) for knob in options)
