"""Runs the kernels of a plan one at a time, under a clock."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from jtvm.backends.cpu.sweep import Idle, Swept
from jtvm.interrupts import InterruptsHeldBack
from jtvm.runtime.engines import Calls, Engine
from jtvm.runtime.observing import Observer, Span

# An address and a number of bytes.
Region = tuple[int, int]


class Stopwatch(InterruptsHeldBack):
    """A scope that holds Ctrl-C back, since half a plan leaves its state half overwritten.

    For each kernel, `changed` is the memory that it both reads and writes. That is put back
    before a further call, so that warming up and rerunning change no result.
    """

    def __init__(
        self,
        engine: Engine,
        calls: Calls,
        scratch: int,
        changed: Sequence[Sequence[Region]],
        observers: Sequence[Observer],
    ) -> None:
        self.spans: list[list[Span]] = []
        self._engine, self._calls = engine, calls
        self._scratch = scratch
        self._warmup = max((observer.warmup for observer in observers), default=0)
        self._rerun = max((observer.rerun for observer in observers), default=0)
        self._changed = changed if self._warmup or self._rerun else [()] * len(changed)
        most = pending = 0
        for kernel, regions in zip(calls.kernels, self._changed, strict=True):
            pending += sum(size for _, size in regions)
            most, pending = max(most, pending), pending * isinstance(kernel, Idle)
        self._copies = engine.new_block(most) if most else None

    def run(self, first: int, stop: int) -> None:
        for number in range(first, stop):
            kernel = self._calls.kernels[number]
            if isinstance(kernel, Swept):
                self._time_sweep(kernel, number)
            elif not isinstance(kernel, Idle):
                self.spans.append(self._time(number))

    def _time_sweep(self, sweep: Swept, last: int) -> None:
        """Its kernels take turns, so each gets the share of the time that its cycles have."""
        sweep.start_timing()
        spans = self._time(last)
        marks = itertools.accumulate(sweep.stop_timing(), initial=0.0)
        for shares in itertools.pairwise(marks):
            parts = ([start + round((end - start) * s) for s in shares] for start, end in spans)
            self.spans.append([(start, end) for start, end in parts])

    def _time(self, number: int) -> list[Span]:
        changed = self._changed[len(self.spans) : number + 1]
        copies = self._save([region for regions in changed for region in regions])
        spans: list[Span] = []
        for turn in range(self._warmup + 1 + self._rerun):
            for address, copy, size in copies if turn else ():
                self._engine.copy(address, copy, size)
            span = self._calls.time(self._scratch, number)
            if turn >= self._warmup or self.is_interrupted:
                spans.append(span)
            if self.is_interrupted:
                break
        return spans

    def _save(self, regions: Sequence[Region]) -> list[tuple[int, int, int]]:
        copies, copy = [], self._copies.address if self._copies else 0
        for address, size in regions:
            self._engine.copy(copy, address, size)
            copies.append((address, copy, size))
            copy += size
        return copies
