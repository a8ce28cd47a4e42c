"""The CPU, as the runtime's plans use it."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

from jtvm.backends.arena import host_arena
from jtvm.backends.buffer import READERS
from jtvm.backends.calls import Call, LoadedKernel
from jtvm.backends.cpu import kernel_cache
from jtvm.backends.cpu.host import host_target
from jtvm.backends.cpu.launch import CallSequence
from jtvm.backends.cpu.pool import Block, system_block
from jtvm.schedules.template import Schedule


class HostEngine:
    arena = host_arena

    def load_kernels(self, schedules: Sequence[Schedule]) -> Sequence[LoadedKernel]:
        return kernel_cache.load_kernels(schedules)

    def sequence(self, calls: Sequence[Call], slots: int, names: Sequence[object]) -> CallSequence:
        return CallSequence(kernel_cache.load_driver(), calls, slots, host_target().threads)

    def new_block(self, nbytes: int) -> Block:
        return system_block(nbytes)

    def copy(self, address: int, source: int, nbytes: int) -> None:
        ctypes.memmove(address, source, nbytes)

    def read_arena(self, places: Sequence[tuple[str, int]]) -> list[int]:
        assert self.arena.block
        return [READERS[dtype](self.arena.block.memory, offset)[0] for dtype, offset in places]
