"""The pooled allocator of host memory."""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import mmap
import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from jtvm.backends.cpu.host import machine_bytes
from jtvm.backends.ledger import Ledger
from jtvm.ir.layout import ALIGNMENT
from jtvm.log import user_line
from jtvm.settings import allocator_counters, flags, watch_flag

if TYPE_CHECKING:
    from jtvm.backends.cuda.gpu import Gpu

SLAB_BYTES = 1 << 20
_HUGE_PAGE = 2 << 20
# Free blocks may pile up to this, or to twice the peak of what was in use if that is more.
_ALWAYS_KEPT = 256 << 20

# Large tensors that start at the same place in a page fight over the same sets of the caches.
_staggers = itertools.cycle(n * 13 % 64 * ALIGNMENT for n in range(64))

COUNT_BLOCKS = 1
COUNT_TENSORS = 2


class Block(NamedTuple):
    """`memory` keeps it allocated. On the host it is an array of its bytes."""

    memory: Any
    address: int
    capacity: int


class Cache(Protocol):
    def trim(self) -> None:
        """Hand back the memory that nothing needs between plans."""


host_ledger = Ledger("cpu_mem_limit")
host_caches: weakref.WeakSet[Cache] = weakref.WeakSet()


@functools.lru_cache(4096)
def capacity_for(nbytes: int) -> int:
    """Sizes are rounded up by at most an eighth, so that similar requests share blocks."""
    step = max(ALIGNMENT, 1 << max(nbytes.bit_length() - 4, 0))
    return max(-(-nbytes // step) * step, ALIGNMENT)


def _out_of_memory(cause: str) -> MemoryError:
    return MemoryError(f"the host is out of memory: {cause}, at {user_line()}")


def system_block(capacity: int) -> Block:
    """Memory that goes back to the system when the block is dropped."""
    if objection := host_ledger.objection(capacity):
        raise _out_of_memory(objection)
    needed = f"{capacity:,} bytes are needed"
    # The system may promise more than it has, and would then kill the process as it is touched.
    if capacity >= _HUGE_PAGE and (taken := host_ledger.taken) + capacity > machine_bytes():
        raise _out_of_memory(f"{needed}, and {taken:,} of its {machine_bytes():,} are taken")
    alignment = _HUGE_PAGE if capacity >= _HUGE_PAGE else 1
    stagger = next(_staggers) if capacity != SLAB_BYTES else 0
    try:
        pages = mmap.mmap(-1, capacity + alignment - 1 + stagger, access=mmap.ACCESS_COPY)
    except (OSError, OverflowError):
        raise _out_of_memory(f"{needed}, which the system refuses") from None
    host_ledger.note(pages, capacity)
    memory = np.frombuffer(pages, np.uint8)
    skip = -memory.ctypes.data % alignment
    if capacity >= _HUGE_PAGE:
        with contextlib.suppress(AttributeError, OSError):
            pages.madvise(mmap.MADV_HUGEPAGE, skip, capacity // _HUGE_PAGE * _HUGE_PAGE)
    skip += stagger
    return Block(memory[skip : skip + capacity], memory.ctypes.data + skip, capacity)


def host_block(capacity: int) -> Block:
    """It frees all that is cached before it gives up, so no plan may be under way."""
    with contextlib.suppress(MemoryError):
        return system_block(capacity)
    gc.collect()
    for cache in list(host_caches):
        cache.trim()
    return system_block(capacity)


class Pool:
    """Keeps freed blocks by capacity. Small ones are cut from slabs, and are kept for good.

    `take` needs the caller's lock. `give_back` runs in finalizers, on any thread, and needs none.
    """

    slab_bytes = SLAB_BYTES
    largest_in_slab = SLAB_BYTES // 8

    def __init__(self) -> None:
        self.gpu: Gpu | None = None
        self.counting = 0
        self._free: defaultdict[int, list[Block]] = defaultdict(list)
        self._slab: Block | None = None
        self._slab_used = 0
        self._reserved = 0
        self._peak_in_use = 0

    def take(self, capacity: int) -> Block:
        free = self._free[capacity]
        if free:
            return free.pop()
        if capacity > self.largest_in_slab:
            return self._grow(capacity)
        if self._slab is None or self._slab_used + capacity > self.slab_bytes:
            self._slab, self._slab_used = self._grow(self.slab_bytes), 0
        self._slab_used += capacity
        return self._part_of(self._slab, self._slab_used - capacity, capacity)

    def _part_of(self, slab: Block, start: int, capacity: int) -> Block:
        return Block(slab.memory[start : start + capacity], slab.address + start, capacity)

    def _new_block(self, capacity: int) -> Block:
        host_caches.add(self)
        return host_block(capacity)

    def give_back(self, block: Block) -> None:
        self._free[block.capacity].append(block)

    def _grow(self, capacity: int) -> Block:
        idle = self.idle_bytes
        peak = max(self._peak_in_use, self._reserved - idle + capacity)
        if idle > max(_ALWAYS_KEPT, 2 * peak):
            self.trim()
        block = self._new_block(capacity)
        self._peak_in_use = peak
        self._reserved += capacity
        if self.counting == COUNT_BLOCKS:
            allocator_counters.alloc_call += 1
            allocator_counters.alloc_byte += capacity
        return block

    def trim(self) -> None:
        """Hand the free blocks that are not part of a slab back to the system."""
        for capacity, free in list(self._free.items()):
            while free and capacity > self.largest_in_slab:
                free.pop()
                self._reserved -= capacity
                if self.counting == COUNT_BLOCKS:
                    allocator_counters.free_call += 1
                    allocator_counters.free_byte += capacity

    def count_temporaries(self, sizes: Sequence[int]) -> None:
        """Tensors that live in a plan's arena are allocated and freed within its run."""
        if self.counting == COUNT_TENSORS:
            allocator_counters.alloc_call += len(sizes)
            allocator_counters.free_call += len(sizes)
            allocator_counters.alloc_byte += sum(sizes)
            allocator_counters.free_byte += sum(sizes)

    @property
    def reserved_bytes(self) -> int:
        return self._reserved

    @property
    def idle_bytes(self) -> int:
        return sum(capacity * len(free) for capacity, free in list(self._free.items()))


class HostMemory:
    """The CPU device's current pool. Counting starts on an empty one, so that it sees all."""

    def __init__(self, counting: int) -> None:
        self.pool = Pool()
        self.restart(counting)

    def restart(self, counting: int) -> None:
        self.pool.trim()
        self.pool.counting = 0
        if counting:
            self.pool = Pool()
            self.pool.counting = counting
            allocator_counters.reset()


host_memory = HostMemory(flags.use_stat_allocator)
watch_flag("use_stat_allocator", host_memory.restart)
