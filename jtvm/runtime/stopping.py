"""Makes a long plan one that Ctrl-C can leave half done.

That loses nothing until the plan first writes over state. So a long plan does that only in its last
steps, which always run to their end, and the earlier ones give their state new buffers.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence

from jtvm.backends.cpu.host import machine_bytes
from jtvm.compiler.plan import Plan
from jtvm.ir.dtypes import ITEMSIZE
from jtvm.settings import flags

# A plan of more, which is some 0.6 s, can be stopped. Its last steps may take twice as many.
LONG_CYCLES = 2_000_000_000
_MOST_OF_MEMORY = 1 / 8


def count_before_rest(cycles: Sequence[float], most: int) -> int:
    """How many pieces of work come before the last ones, which together take `most` or less."""
    return sum(left > most for left in itertools.accumulate(reversed(cycles)))


def with_late_overwrites(plan: Plan, cycles: Sequence[int]) -> Plan:
    """`cycles` are those of each step. The plan stays as it is if memory is scarce."""
    early = count_before_rest(cycles, 2 * LONG_CYCLES)
    # A scatter that writes into its base has no kernel that would copy that.
    state = {new for _, new in plan.state} - _scattered(plan)
    moved = {b for step in plan.steps[:early] for b in step.buffers if b in plan.in_place} & state
    extra = sum(plan.buffers[b].size * ITEMSIZE[plan.buffers[b].dtype] for b in moved)
    if flags.cpu_mem_limit >= 0 or extra > _MOST_OF_MEMORY * machine_bytes():
        return plan
    in_place = {new: old for new, old in plan.in_place.items() if new not in moved}
    return dataclasses.replace(plan, in_place=in_place)


def _scattered(plan: Plan) -> set[int]:
    return {
        s.buffers[store.operand] for s in plan.steps for store in s.kernel.stores if store.combine
    }


def steps_before_overwriting(plan: Plan) -> int:
    overwrites = (not plan.in_place.keys().isdisjoint(step.buffers) for step in plan.steps)
    return next(itertools.compress(itertools.count(), overwrites), len(plan.steps))
