"""Copies to and from a GPU. They go through pinned memory, so that the host need not wait.

A large one crosses the bus on a stream of its own, to or from a landing block on the GPU. The
kernels' stream then only makes a copy within the GPU, which is fifty times as fast.
"""

from __future__ import annotations

import ctypes
from collections import defaultdict, deque
from collections.abc import Iterator
from ctypes import c_void_p
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from jtvm.backends.cuda.libraries import result_of

if TYPE_CHECKING:
    from jtvm.backends.cpu.pool import Block
    from jtvm.backends.cuda.gpu import Event, Gpu

Bytes = NDArray[np.uint8]

_SMALLEST_STAGE = 4 << 10
_SMALLEST_LANDING = 256 << 10
LARGEST_STAGE = 16 << 20
# How far the host may run ahead with copies of one size, before it waits for the oldest.
_MOST_STAGES = 256
_MOST_STAGED_BYTES = 256 << 20


class _Stage:
    """Pinned memory, which is in use until `event` has passed."""

    def __init__(self, gpu: Gpu, capacity: int) -> None:
        self._gpu, self.address = gpu, 0
        self.address = result_of(gpu.cuda.cuMemHostAlloc, c_void_p, capacity, 0)
        self.bytes = np.ctypeslib.as_array((ctypes.c_uint8 * capacity).from_address(self.address))
        self.event: Event | None = None
        self._landing: Block | None = None

    def __del__(self) -> None:
        if self.address:
            self._gpu.discard(self._gpu.cuda.cuMemFreeHost, self.address)

    def landing(self) -> int | None:
        """The address of as much memory on the GPU, if that pays and there is room."""
        if self._landing is None and len(self.bytes) >= _SMALLEST_LANDING:
            self._landing = self._gpu.memory.try_to_allocate(len(self.bytes))
        return self._landing.address if self._landing else None


def _pieces(nbytes: int) -> Iterator[tuple[int, int]]:
    """Each has a start and a length."""
    return ((n, min(LARGEST_STAGE, nbytes - n)) for n in range(0, nbytes, LARGEST_STAGE))


class Copier:
    """Each copy takes its turn in the GPU's stream."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._upward, self._downward = gpu.new_stream(), gpu.new_stream()
        # By capacity, oldest first.
        self._stages: defaultdict[int, deque[_Stage]] = defaultdict(deque)

    def _take(self, nbytes: int) -> _Stage:
        capacity = max(1 << (nbytes - 1).bit_length(), _SMALLEST_STAGE)
        stages = self._stages[capacity]
        if stages and (event := stages[0].event):
            if self._is_full(capacity):
                event.wait()
            elif not event.has_passed:
                return _Stage(self._gpu, capacity)
        return stages.popleft() if stages else _Stage(self._gpu, capacity)

    def _is_full(self, capacity: int) -> bool:
        return len(self._stages[capacity]) >= min(_MOST_STAGES, _MOST_STAGED_BYTES // capacity)

    def release_idle(self) -> None:
        self._stages.clear()

    def upload(self, address: int, data: Bytes) -> None:
        """`data` may change as soon as this returns."""
        gpu, cuda = self._gpu, self._gpu.cuda
        with gpu:
            for start, length in _pieces(len(data)):
                stage = self._take(length)
                stage.bytes[:length] = data[start : start + length]
                if landing := stage.landing():
                    cuda.cuMemcpyHtoDAsync_v2(landing, stage.address, length, self._upward)
                    gpu.follow(gpu.mark(self._upward))
                    cuda.cuMemcpyDtoDAsync_v2(address + start, landing, length, gpu.stream)
                else:
                    cuda.cuMemcpyHtoDAsync_v2(address + start, stage.address, length, gpu.stream)
                stage.event = gpu.mark()
                self._stages[len(stage.bytes)].append(stage)

    def _start_download(self, address: int, length: int, is_awaited: bool) -> _Stage:
        gpu, cuda, stream = self._gpu, self._gpu.cuda, self._gpu.stream
        with gpu:
            stage = self._take(length)
            if not is_awaited and (landing := stage.landing()):
                cuda.cuMemcpyDtoDAsync_v2(landing, address, length, stream)
                address, stream = landing, self._downward
                gpu.follow(gpu.mark(), stream)
            cuda.cuMemcpyDtoHAsync_v2(stage.address, address, length, stream)
            stage.event = gpu.mark(stream)
        return stage

    def _finish_download(self, stage: _Stage, target: Bytes) -> None:
        assert stage.event
        stage.event.wait()
        target[:] = stage.bytes[: len(target)]
        stage.event = None
        with self._gpu:
            if not self._is_full(len(stage.bytes)):
                self._stages[len(stage.bytes)].appendleft(stage)

    def read(self, address: int, target: Bytes) -> None:
        """Waits for all that is queued. The next piece crosses while the last is copied out."""
        waiting: list[tuple[_Stage, Bytes]] = []
        for start, length in _pieces(len(target)):
            stage = self._start_download(address + start, length, is_awaited=True)
            if waiting:
                self._finish_download(*waiting.pop())
            waiting.append((stage, target[start : start + length]))
        if waiting:
            self._finish_download(*waiting.pop())

    def download(self, address: int, nbytes: int) -> Download:
        """The source may be freed or overwritten as soon as this returns."""
        stages = [self._start_download(address + n, size, False) for n, size in _pieces(nbytes)]
        return Download(self, stages)

    def clear(self, address: int, nbytes: int) -> None:
        with self._gpu:
            self._gpu.cuda.cuMemsetD8Async(address, 0, nbytes, self._gpu.stream)

    def copy(self, address: int, source: Gpu, source_address: int, nbytes: int) -> None:
        """From this GPU or another. The source may be freed as soon as this returns."""
        gpu = self._gpu
        if source is gpu:
            with gpu:
                gpu.cuda.cuMemcpyDtoDAsync_v2(address, source_address, nbytes, gpu.stream)
            return
        gpu.follow(source.mark())
        with gpu:
            ends = (address, gpu.context, source_address, source.context)
            gpu.cuda.cuMemcpyPeerAsync(*ends, nbytes, gpu.stream)
        source.follow(gpu.mark())


class Download:
    """Bytes on their way to the host."""

    def __init__(self, copier: Copier, stages: list[_Stage]) -> None:
        self._copier, self._stages = copier, stages

    @property
    def is_ready(self) -> bool:
        return all(stage.event is None or stage.event.has_passed for stage in self._stages)

    def finish(self, target: Bytes) -> None:
        """Waits if it must. It can be called once."""
        stages, self._stages = self._stages, []
        for stage, (start, length) in zip(stages, _pieces(len(target)), strict=True):
            self._copier._finish_download(stage, target[start : start + length])
