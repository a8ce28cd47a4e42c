"""Several kernels as one call, which takes each slice through them all on one thread."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jtvm.backends.binary import Binary
from jtvm.backends.calls import ZERO_SLOT, Call, Word, phases_of, words_of
from jtvm.backends.cpu.loader import Loaded
from jtvm.ir import expr
from jtvm.ir.layout import aligned_bytes

# Slots that are not in the table, since each thread has values of its own for them.
PRIVATE_SLOT, SLICE_SLOT, ROW_SLOT = -1, -2, -3


class Parameters(NamedTuple):
    """The parameters of the native loop. Offsets count from the thread's scratch memory."""

    is_timed: Any
    word_count: Any
    # For each word, which of the thread's own values is added to it: its slot, negated.
    additions: Any
    words_offset: Any
    private_offset: Any
    launches: Any
    launch_count: Any
    # A task takes `serial_blocks` in order, and a slice has `parallel_tasks`.
    parallel_tasks: Any
    serial_blocks: Any
    first_row: Any
    rows: Any


class Inner(NamedTuple):
    """One whole phase of a kernel. A timed sweep adds the cycles that it takes to `cycles`."""

    function: Any
    first_word: Any
    phase: Any
    iterations: Any
    cycles: Any


class Rows(NamedTuple):
    """Of each of `slices`, the `blocks` of `height` rows from `first`."""

    slices: int
    first: int
    height: int
    blocks: int
    in_order: bool


class Idle(Loaded):
    """Holds the place of a kernel that a later call runs."""

    def __init__(self) -> None:
        self.binary, self.handle = Binary(b""), 0


class Swept(Loaded):
    """The calls' `PRIVATE_SLOT` has room for `private_bytes`, and then for their workspace."""

    def __init__(self, loop: Loaded, calls: Sequence[Call], rows: Rows, private_bytes: int) -> None:
        self.handle, self.calls, self.rows = loop.handle, calls, rows
        words: list[Word] = []
        launches, self._owners, work = [], [], 0
        for number, call in enumerate(calls):
            for n, (iterations, cycles) in enumerate(phases_of(call)):
                launches.append(Inner(call.kernel.handle, len(words), n, iterations, 0))
                self._owners.append(number)
                work += cycles
            words += words_of(call)
        binaries = [call.kernel.binary for call in calls]
        words_offset = max(binary.scratch_bytes for binary in binaries)
        private_offset = words_offset + aligned_bytes(len(words), "int64")
        workspace_bytes = max(binary.workspace_bytes for binary in binaries)
        self._additions = np.array([max(-word.slot, 0) for word in words], "int64")
        self._launches = np.array(launches, "int64")
        tasks, serial_blocks = (1, rows.blocks) if rows.in_order else (rows.blocks, 1)
        parameters = Parameters(
            is_timed=0,
            word_count=len(words),
            additions=self._additions.ctypes.data,
            words_offset=words_offset,
            private_offset=private_offset,
            launches=self._launches.ctypes.data,
            launch_count=len(launches),
            parallel_tasks=tasks,
            serial_blocks=serial_blocks,
            first_row=rows.first,
            rows=rows.height,
        )
        self._parameters = np.array(parameters, "int64")
        self.words = [Word(ZERO_SLOT, self._parameters.ctypes.data)]
        self.words += [Word(max(word.slot, ZERO_SLOT), word.plus) for word in words]
        phase = expr.const(rows.slices * tasks), expr.const(work * rows.slices * rows.blocks)
        self.binary = Binary(b"", (phase,), 0, private_offset + private_bytes + workspace_bytes)

    def start_timing(self) -> None:
        self._parameters[Parameters._fields.index("is_timed")] = 1
        self._launches[:, Inner._fields.index("cycles")] = 0

    def stop_timing(self) -> list[float]:
        """The share of each call in the cycles since `start_timing`."""
        self._parameters[Parameters._fields.index("is_timed")] = 0
        cycles = np.bincount(self._owners, self._launches[:, Inner._fields.index("cycles")] + 1)
        return list(cycles / cycles.sum())
