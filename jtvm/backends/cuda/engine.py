"""A GPU, as the runtime's plans use it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jtvm.backends.buffer import READERS
from jtvm.backends.calls import Call, LoadedKernel
from jtvm.backends.cpu.pool import Block
from jtvm.backends.cuda import kernel_cache
from jtvm.backends.cuda.gpu import Gpu
from jtvm.backends.cuda.launch import Launches
from jtvm.errors import DeviceMemoryError
from jtvm.ir.dtypes import ITEMSIZE
from jtvm.schedules.template import Schedule

# Up to this distance, it is quicker to read what lies between two numbers than to wait twice.
_LONGEST_GAP = 64 << 10


class GpuEngine:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.arena = gpu.memory.arena

    def load_kernels(self, schedules: Sequence[Schedule]) -> Sequence[LoadedKernel]:
        return kernel_cache.load_kernels(schedules, self._gpu)

    def sequence(self, calls: Sequence[Call], slots: int, names: Sequence[object]) -> Launches:
        return Launches(self._gpu, calls, slots, names)

    def new_block(self, nbytes: int) -> Block:
        """While a plan is under way, which must keep its arena."""
        if block := self._gpu.memory.try_to_allocate(nbytes):
            return block
        raise DeviceMemoryError(f"{self._gpu} is out of memory: {nbytes:,} bytes are needed")

    def copy(self, address: int, source: int, nbytes: int) -> None:
        self._gpu.copier.copy(address, self._gpu, source, nbytes)

    def read_arena(self, places: Sequence[tuple[str, int]]) -> list[int]:
        assert self.arena.block
        found: dict[int, int] = {}
        for _, start in sorted(places, key=lambda place: place[1]):
            if start not in found:
                near = [(dtype, n) for dtype, n in places if 0 <= n - start <= _LONGEST_GAP]
                data = np.empty(max(n + ITEMSIZE[dtype] for dtype, n in near) - start, "uint8")
                self._gpu.copier.read(self.arena.block.address + start, data)
                found |= {n: READERS[dtype](data.data, n - start)[0] for dtype, n in near}
        return [found[offset] for _, offset in places]
