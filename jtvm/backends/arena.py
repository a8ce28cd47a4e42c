"""The one block of a device's memory that plans keep their temporaries in while they run."""

from __future__ import annotations

from collections.abc import Callable

from jtvm.backends.cpu.pool import Block, capacity_for, host_block, host_caches


class Arena:
    """Plans run one at a time, so they share it. It grows to what the largest one needs."""

    def __init__(self, allocate: Callable[[int], Block]) -> None:
        self._allocate = allocate
        self.block: Block | None = None
        self.capacity = 0

    def reserve(self, nbytes: int) -> int:
        """The address of at least `nbytes`, whose contents are undefined."""
        if self.block is None or nbytes > self.capacity:
            self.release()
            self.block = self._allocate(capacity_for(nbytes))
            self.capacity = self.block.capacity
        return self.block.address

    def release(self) -> None:
        self.block, self.capacity = None, 0

    trim = release


host_arena = Arena(host_block)
host_caches.add(host_arena)
