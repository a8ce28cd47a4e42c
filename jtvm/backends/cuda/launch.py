"""Queues the kernels of a plan on a GPU's stream.

A kernel's only parameter is the address of its words in the GPU's memory, which a run uploads
first. So a launch is the same at every run, whatever the buffers and the scalars are.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Iterator, Sequence
from time import perf_counter_ns

import numpy as np

from jtvm.backends.buffer import Buffer
from jtvm.backends.calls import Call, Word, phases_of, words_of
from jtvm.backends.cuda.gpu import Gpu
from jtvm.backends.cuda.graphs import Graphs, Operation
from jtvm.backends.cuda.loader import GpuKernel
from jtvm.errors import DeviceError
from jtvm.interrupts import InterruptsHeldBack
from jtvm.schedules.cuda.target import MOST_BLOCKS
from jtvm.settings import flags


class Launches:
    """Write addresses and scalars into `table`, then `run`. Errors give a call's `name`."""

    scratch_bytes = 0

    def __init__(
        self, gpu: Gpu, calls: Sequence[Call], slots: int, names: Sequence[object]
    ) -> None:
        self._gpu, self._names = gpu, names
        self.kernels = [call.kernel for call in calls]
        self.workspace_bytes = max((c.kernel.binary.workspace_bytes for c in calls), default=0)
        own = list(map(words_of, calls))
        recipes: list[Word] = list(itertools.chain.from_iterable(own))
        self._slots = np.array([word.slot for word in recipes], "intp")
        self._plus = np.array([word.plus for word in recipes], "int64")
        self._table = np.zeros(slots, "int64")
        self.table = self._table.data
        # The words, here and on the GPU, and the table that they were made of.
        self._words = np.zeros(len(recipes), "int64")
        self._uploaded = Buffer(gpu.pool, len(recipes), "int64")
        self._sent: bytes | None = None
        # What the launches' parameters point to.
        self._addresses: list[ctypes.c_int64] = []
        spans = itertools.pairwise(itertools.accumulate(map(len, own), initial=0))
        self._operations = [
            list(self._operations_of(call, *span)) for call, span in zip(calls, spans, strict=True)
        ]
        self._graphs: dict[tuple[int, int], Graphs] = {}
        self.has_finished = False

    def _operations_of(self, call: Call, start: int, stop: int) -> Iterator[Operation]:
        gpu, kernel = self._gpu, call.kernel
        assert isinstance(kernel, GpuKernel)
        self._addresses.append(ctypes.c_int64(self._uploaded.address + 8 * start))
        parameters = (ctypes.c_void_p * 1)(ctypes.addressof(self._addresses[-1]))
        for function, (blocks, threads) in zip(kernel.functions, phases_of(call), strict=True):
            if not function:
                assert kernel.routine
                queue = functools.partial(kernel.routine.run, self._words.data[start:stop])
                yield Operation(queue, tuple(start + n for n in kernel.routine.words))
            elif blocks > MOST_BLOCKS:
                raise DeviceError(f"a kernel of {blocks:,} blocks is too large for a GPU")
            elif blocks:
                shape = (blocks, 1, 1, threads, 1, 1, 0)
                arguments = (function, *shape, gpu.stream, parameters, None)
                yield Operation(functools.partial(gpu.cuda.cuLaunchKernel, *arguments))

    def forget_progress(self) -> None:
        self.has_finished = False

    def _send_words(self) -> None:
        table = self._table.tobytes()
        if table != self._sent:
            self._sent = None
            np.add(self._table[self._slots], self._plus, out=self._words)
            self._gpu.copier.upload(self._uploaded.address, self._words.view("uint8"))
            self._sent = table

    def run(self, scratch: int, first: int, stop: int) -> None:
        """Queue the calls `first..stop`: all of them, even if Ctrl-C comes."""
        with InterruptsHeldBack(), self._gpu:
            self._send_words()
            if flags.sync_run:
                for number in range(first, stop):
                    self._run_and_wait(number)
            else:
                graphs = self._graphs.get((first, stop))
                if graphs is None:
                    operations = list(itertools.chain.from_iterable(self._operations[first:stop]))
                    graphs = self._graphs[first, stop] = Graphs(self._gpu, operations, self._words)
                graphs.run()
            self.has_finished = True

    def _queue(self, number: int) -> None:
        for operation in self._operations[number]:
            operation.queue()

    def _run_and_wait(self, number: int) -> None:
        try:
            self._queue(number)
            self._gpu.synchronize()
        except DeviceError as error:
            raise DeviceError(f"the kernel {self._names[number]} failed: {error}") from None

    def time(self, scratch: int, number: int) -> tuple[int, int]:
        """Run one call and wait. Its length in nanoseconds is taken by the GPU's clock."""
        gpu = self._gpu
        with gpu:
            self._send_words()
            start, before = perf_counter_ns(), gpu.mark(is_timed=True)
            self._queue(number)
            seconds = gpu.mark(is_timed=True).seconds_since(before)
        return start, start + max(round(1e9 * seconds), 1)
