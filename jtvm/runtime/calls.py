"""The native calls of a plan, one for each step. A sweep's last step does the work of them all."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from jtvm.backends.calls import ZERO_SLOT, Call, LoadedKernel, Word
from jtvm.backends.cpu import kernel_cache
from jtvm.backends.cpu.sweep import PRIVATE_SLOT, Idle, Rows, Swept
from jtvm.compiler import memory
from jtvm.compiler.plan import Plan
from jtvm.tuner.uses import Choice

# Finding a word is several times quicker than making it, and each new size needs thousands.
word = functools.lru_cache(1 << 12)(Word)

_IDLE = Call(Idle(), (), ())


def calls_for(
    plan: Plan,
    kernels: Sequence[LoadedKernel],
    choices: Sequence[Choice],
    word_for: Callable[[int], Word],
    workspace: Word,
    arguments: Mapping[int, Word],
    evaluated: Callable[[Any], Any],
) -> Iterator[Call]:
    """`word_for` finds a buffer that is not private, and `evaluated` gives a size its value."""
    numbers = range(len(plan.steps))

    def call(n: int, words: list[Word]) -> Call:
        own = [arguments[k] for k in plan.steps[n].arguments]
        return Call(kernels[n], words, [*own, *(word(ZERO_SLOT, k) for k in choices[n].sizes)])

    for sweep, group in itertools.groupby(numbers, lambda n: plan.steps[n].sweep):
        steps = {n: plan.steps[n] for n in group}
        if sweep is None:
            yield from (call(n, [*map(word_for, s.buffers), workspace]) for n, s in steps.items())
            continue
        offsets, size = memory.place_private(list(steps.values()), plan.buffers)
        inner = []
        for n, step in steps.items():
            words = [
                word(PRIVATE_SLOT, offsets[b]) if b in offsets else word_for(b)
                for b in step.buffers
            ]
            inner.append(call(n, [*words, word(PRIVATE_SLOT, size)]))
        rows = Rows(
            evaluated(sweep.slices),
            sweep.first_row,
            evaluated(sweep.rows),
            sweep.blocks,
            sweep.in_order,
        )
        swept = Swept(kernel_cache.load_driver("sweep_loop"), inner, rows, size)
        yield from [_IDLE] * (len(steps) - 1)
        yield Call(swept, swept.words, ())
