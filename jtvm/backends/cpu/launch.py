"""A sequence of kernel calls, laid out in memory for the native driver."""

from __future__ import annotations

import array
import itertools
import threading
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter_ns
from typing import Any, NamedTuple

import numpy as np

from jtvm.backends.calls import Call, Word, phases_of, words_of
from jtvm.backends.cpu.loader import Loaded
from jtvm.errors import DeviceError
from jtvm.interrupts import interruptible, is_main_thread, uninterrupted
from jtvm.ir.integers import ceil_div

# Each thread's counter has two cache lines to itself.
COUNTER_WORDS = 16

# In cycles: the least work that is worth waking the threads for, and that one claim should take.
_SMALLEST_PARALLEL_WORK = 24_000
_WORK_PER_CLAIM = 20_000
_CLAIMS_PER_THREAD = 16
# A run can be stopped between two claims.
_MOST_WORK_PER_CLAIM = 1_000_000_000

# A relayed kernel notes here the status of a library's call that has failed.
library_failure = array.array("q", [0])


class Header(NamedTuple):
    """The driver's parameters: addresses and counts."""

    scratch: Any
    has_finished: Any
    scratch_bytes: Any
    table: Any
    recipes: Any
    words: Any
    word_count: Any
    launches: Any
    counters: Any
    stop_flag: Any
    threads: Any


_SCRATCH = Header._fields.index("scratch")
HAS_FINISHED = Header._fields.index("has_finished")


class Launch(NamedTuple):
    """One phase of a kernel. Threads claim `grain` of its iterations at a time."""

    function: Any
    first_word: Any
    phase: Any
    iterations: Any
    grain: Any


def _grain(iterations: int, work: int, threads: int) -> int:
    claims = 1
    if threads > 1 and work >= _SMALLEST_PARALLEL_WORK:
        claims = min(max(work // _WORK_PER_CLAIM, threads), threads * _CLAIMS_PER_THREAD)
    return ceil_div(iterations, max(claims, work // _MOST_WORK_PER_CLAIM))


class _Background:
    """Work on a thread of its own. Unlike a `Thread`, it can be waited for again after Ctrl-C."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._is_done, self._running = False, threading.Lock()
        self._running.acquire()
        try:
            threading.Thread(target=self._do, args=[work], name="jtvm-long-plan").start()
        except RuntimeError:  # Python is ending, or the system has no thread to give
            self._do(work)

    def _do(self, work: Callable[[], None]) -> None:
        try:
            work()
        finally:
            self._is_done = True
            self._running.release()

    def wait(self) -> None:
        # A signal that the system gives to another thread does not end a wait.
        while not self._is_done:
            self._running.acquire(timeout=0.1)

    @interruptible
    def wait_interruptibly(self) -> None:
        self.wait()


class CallSequence:
    """Write addresses and scalars into `table`, then `run`."""

    def __init__(self, driver: Loaded, calls: Sequence[Call], slots: int, threads: int) -> None:
        self._driver = driver.function
        # Holding the kernels keeps their code loaded.
        self.kernels = [call.kernel for call in calls]
        words: list[Word] = []
        launches: list[Launch] = []
        self._first_launch = [0]
        # For each call, a guess at the cycles that pass until it is done.
        self.cycles: list[int] = []
        for call in calls:
            cycles = 0
            for phase, (iterations, work) in enumerate(phases_of(call)):
                grain = _grain(iterations, work, threads)
                launches.append(Launch(call.kernel.handle, len(words), phase, iterations, grain))
                cycles += work // max(min(iterations, threads), 1)
            self.cycles.append(cycles)
            words += words_of(call)
            self._first_launch.append(len(launches))
        shares = (ceil_div(launch.iterations, max(launch.grain, 1)) for launch in launches)
        self.threads_used = min(max(shares, default=1), threads)
        scratch_bytes = max((call.kernel.binary.scratch_bytes for call in calls), default=0)
        self.scratch_bytes = scratch_bytes * threads
        self.workspace_bytes = max((c.kernel.binary.workspace_bytes for c in calls), default=0)
        table = np.zeros(slots, "int64")
        self.table = table.data
        self._arrays = recipes, resolved, rows, counters = (
            np.fromiter(itertools.chain.from_iterable(words), "int64"),
            np.zeros(len(words), "int64"),
            np.array(launches, "int64"),
            np.zeros(threads * COUNTER_WORDS, "int64"),
        )
        self._stop_flag = array.array("q", [0])
        header = Header(
            scratch=0,
            has_finished=0,
            scratch_bytes=scratch_bytes,
            table=table.ctypes.data,
            recipes=recipes.ctypes.data,
            words=resolved.ctypes.data,
            word_count=len(words),
            launches=rows.ctypes.data,
            counters=counters.ctypes.data,
            stop_flag=self._stop_flag.buffer_info()[0],
            threads=threads,
        )
        self._header = array.array("q", header)
        self._header_address = self._header.buffer_info()[0]

    def forget_progress(self) -> None:
        self._header[HAS_FINISHED] = 0

    @property
    def has_finished(self) -> bool:
        """Whether the driver has come to the end of a run since `forget_progress`."""
        return bool(self._header[HAS_FINISHED])

    def time(self, scratch: int, number: int) -> tuple[int, int]:
        """Run one call, and give its start and end in nanoseconds."""
        start = perf_counter_ns()
        self.run(scratch, number, number + 1)
        return start, perf_counter_ns()

    def run(self, scratch: int, first: int, stop: int) -> None:
        """Run the calls `first..stop`, with `scratch_bytes` of memory at the address `scratch`."""
        self._header[_SCRATCH] = scratch
        self._driver(self._header_address, self._first_launch[first], self._first_launch[stop])
        if library_failure[0]:
            self._raise_library_failure()

    @uninterrupted
    def run_stoppably(self, scratch: int, first: int, stop: int) -> None:
        """`run` on another thread, so that this one can take a signal and leave the rest undone."""
        if not is_main_thread():
            self.run(scratch, first, stop)
            return
        self._header[_SCRATCH] = scratch
        span = self._first_launch[first], self._first_launch[stop]
        background = _Background(partial(self._driver, self._header_address, *span))
        try:
            background.wait_interruptibly()
        finally:
            self._stop_flag[0] = 1
            background.wait()
            self._stop_flag[0] = 0
            if library_failure[0]:
                self._raise_library_failure()

    def _raise_library_failure(self) -> None:
        status, library_failure[0] = library_failure[0], 0
        self.forget_progress()
        raise DeviceError(f"a relay library failed with status {status} as it ran a kernel")
