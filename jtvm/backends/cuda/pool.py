"""The caching allocator of a GPU's memory.

All work is queued on one stream, so a freed block can be given out at once: whatever is queued
for its new owner runs after what was queued for the old.
"""

from __future__ import annotations

import ctypes
import gc
import weakref
from collections.abc import Callable
from ctypes import c_size_t, c_uint64
from typing import TYPE_CHECKING, TypeVar

from jtvm.backends.arena import Arena
from jtvm.backends.cpu.pool import Block, Pool
from jtvm.backends.cuda.libraries import result_of
from jtvm.backends.ledger import Ledger
from jtvm.errors import DeviceMemoryError
from jtvm.log import user_line

if TYPE_CHECKING:
    from jtvm.backends.cuda.gpu import Gpu

T = TypeVar("T")

# That of the driver's own blocks, which DLPack promises too.
GPU_ALIGNMENT = 256


class _Allocation:
    """Memory that goes back to the driver some time after this object is dropped."""

    __slots__ = ("__weakref__", "_address", "_gpu")

    def __init__(self, gpu: Gpu, address: int) -> None:
        self._gpu, self._address = gpu, address

    def __del__(self) -> None:
        self._gpu.discard(self._gpu.cuda.cuMemFree_v2, self._address)


class GpuMemory:
    """All that the pools and the plans hold on one GPU."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.pools: weakref.WeakSet[Pool] = weakref.WeakSet()
        self.ledger = Ledger("device_mem_limit")
        self.arena = Arena(self.allocate)

    def try_to_allocate(self, capacity: int) -> Block | None:
        gpu = self._gpu
        if capacity > gpu.total_bytes or self.ledger.objection(capacity):
            return None
        with gpu:
            gpu.destroy_discarded()
            try:
                address = result_of(gpu.cuda.cuMemAlloc_v2, c_uint64, capacity)
            except DeviceMemoryError:
                return None
        allocation = _Allocation(gpu, address)
        self.ledger.note(allocation, capacity)
        return Block(allocation, address, capacity)

    def allocate(self, capacity: int) -> Block:
        """It frees all that is cached before it gives up, so no plan may be under way."""
        block = self.try_to_allocate(capacity)
        if block is None:
            gc.collect()
            self.release_idle()
            block = self.try_to_allocate(capacity)
        if block is None:
            if objection := self.ledger.objection(capacity):
                raise DeviceMemoryError(
                    f"{self._gpu} is out of memory: {objection}, at {user_line()}"
                )
            held = sum(pool.reserved_bytes - pool.idle_bytes for pool in self.pools)
            raise DeviceMemoryError(
                f"{self._gpu} is out of memory: {capacity:,} bytes are needed and "
                f"{self.free_bytes():,} of {self._gpu.total_bytes:,} are free, with the cache "
                f"emptied. Vars hold {held:,}, at {user_line()}"
            )
        return block

    def making_room(self, create: Callable[[], T]) -> T:
        """For code and handles, whose memory the driver takes itself. No plan may be under way."""
        try:
            return create()
        except DeviceMemoryError:
            gc.collect()
            self.release_idle()
        return create()

    def release_idle(self) -> None:
        self.arena.release()
        self._gpu.copier.release_idle()
        for pool in list(self.pools):
            pool.trim()
        self._gpu.destroy_discarded()

    def free_bytes(self) -> int:
        with self._gpu:
            return result_of(self._gpu.cuda.cuMemGetInfo_v2, c_size_t, ctypes.byref(c_size_t()))


class GpuPool(Pool):
    gpu: Gpu
    # The driver rounds a block that is larger than half of this up to a multiple of it.
    slab_bytes = 2 << 20
    largest_in_slab = slab_bytes // 4

    def __init__(self, gpu: Gpu) -> None:
        super().__init__()
        self.gpu = gpu
        gpu.memory.pools.add(self)

    def take(self, capacity: int) -> Block:
        return super().take(-(-capacity // GPU_ALIGNMENT) * GPU_ALIGNMENT)

    def trim(self) -> None:
        super().trim()
        self.gpu.destroy_discarded()

    def _new_block(self, capacity: int) -> Block:
        return self.gpu.memory.allocate(capacity)

    def _part_of(self, slab: Block, start: int, capacity: int) -> Block:
        return Block(slab.memory, slab.address + start, capacity)
