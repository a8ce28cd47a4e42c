"""Replaces launches that keep coming by CUDA graphs.

A library is given its addresses by value, so a graph freezes them. A call whose addresses keep
changing, like the first layer's with its batch, is left out, and runs between two graphs.
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jtvm.backends.cuda.driver import CU_STREAM_CAPTURE_MODE_RELAXED
from jtvm.backends.cuda.gpu import Gpu
from jtvm.backends.cuda.libraries import result_of
from jtvm.errors import DeviceError
from jtvm.log import log
from jtvm.settings import flags

# The first runs also load code and let libraries allocate, which a capture does not allow.
RUNS_BEFORE_CAPTURE = 2
# One move may be the arena's, which another plan has made larger.
_MOVES_ALLOWED = 1
# At this run, and at each doubling, calls that have since kept still start afresh.
_FIRST_REVIEW = 8


class Operation(NamedTuple):
    """A launch, or a library's call. `frozen` are the positions of the words that it is given."""

    queue: Callable[[], object]
    frozen: tuple[int, ...] = ()


class _Graph:
    def __init__(self, gpu: Gpu, operations: Sequence[Operation]) -> None:
        self._gpu, self._handle = gpu, 0
        cuda, captured = gpu.cuda, ctypes.c_void_p()
        cuda.cuStreamBeginCapture_v2(gpu.stream, CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            try:
                for operation in operations:
                    operation.queue()
            except BaseException:
                # The stream must leave its capture, which the error may have made invalid.
                with contextlib.suppress(DeviceError):
                    cuda.cuStreamEndCapture(gpu.stream, ctypes.byref(captured))
                raise
            cuda.cuStreamEndCapture(gpu.stream, ctypes.byref(captured))
            self._handle = result_of(cuda.cuGraphInstantiateWithFlags, ctypes.c_void_p, captured, 0)
        finally:
            if captured:
                cuda.cuGraphDestroy(captured)

    def __call__(self) -> None:
        self._gpu.cuda.cuGraphLaunch(self._handle, self._gpu.stream)

    def __del__(self) -> None:
        if self._handle:
            self._gpu.discard(self._gpu.cuda.cuGraphExecDestroy, self._handle)


class Graphs:
    """Some operations that run again and again. `words` are those of the present run."""

    def __init__(self, gpu: Gpu, operations: Sequence[Operation], words: NDArray[np.int64]) -> None:
        self._gpu, self._operations, self._words = gpu, operations, words
        self._runs, self._review = 0, _FIRST_REVIEW
        pairs = [(n, word) for n, operation in enumerate(operations) for word in operation.frozen]
        self._owners, self._watched = np.array(pairs, "intp").reshape(-1, 2).T
        self._seen = words[self._watched]
        # For each operation, how often its addresses have changed, and at which run they last did.
        self._moves, self._last_move = np.zeros((2, len(operations)), "int64")
        self._captured: list[Callable[[], object]] | None = None

    def run(self) -> None:
        self._runs += 1
        if len(self._watched):
            self._note_moves()
        if not flags.cuda_graphs or self._runs <= RUNS_BEFORE_CAPTURE:
            for operation in self._operations:
                operation.queue()
            return
        if self._captured is None:
            self._captured = self._capture()
        for queue in self._captured:
            queue()

    def _note_moves(self) -> None:
        now = self._words[self._watched]
        moved, self._seen = self._owners[now != self._seen], now
        if len(moved):
            if self._moves[moved].min() <= _MOVES_ALLOWED:
                self._captured = None
            self._moves[moved] += 1
            self._last_move[moved] = self._runs
        if self._runs == self._review:
            is_still = self._last_move <= self._runs * 3 // 4
            if (self._moves[is_still] > _MOVES_ALLOWED).any():
                self._captured = None
            self._moves[is_still], self._review = 0, 2 * self._review

    def _capture(self) -> list[Callable[[], object]]:
        self._gpu.destroy_discarded()
        queues: list[Callable[[], object]] = []
        pairs = zip(self._moves > _MOVES_ALLOWED, self._operations, strict=True)
        for is_left_out, group in itertools.groupby(pairs, itemgetter(0)):
            operations = [operation for _, operation in group]
            graph = None if is_left_out or len(operations) == 1 else self._graph_of(operations)
            queues += [graph] if graph else (operation.queue for operation in operations)
        if count := sum(isinstance(queue, _Graph) for queue in queues):
            captured = len(self._operations) - len(queues) + count
            message = f"Captured {captured} of {len(self._operations)} launches"
            log("i", f"{message} in {count} CUDA graph{'s' * (count > 1)}", verbosity=10)
        return queues

    def _graph_of(self, operations: Sequence[Operation]) -> _Graph | None:
        """A fault that is not the capture's shows again when they are launched one by one."""
        try:
            return _Graph(self._gpu, operations)
        except DeviceError as error:
            log("w", f"{len(operations)} launches run one by one, not as a CUDA graph: {error}")
            return None
