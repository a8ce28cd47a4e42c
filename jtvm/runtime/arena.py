"""The one block of memory that plans keep their temporaries in while they run."""

from __future__ import annotations

from jtvm.backends.cpu.buffer import READERS
from jtvm.backends.cpu.pool import Block, capacity_for, system_block


class Arena:
    """Plans run one at a time, so they share it. It grows to what the largest one needs."""

    def __init__(self) -> None:
        self._block: Block | None = None
        self.capacity = 0

    def reserve(self, nbytes: int) -> int:
        """The address of at least `nbytes`, whose contents are undefined."""
        if self._block is None or nbytes > self.capacity:
            self.release()
            self._block = system_block(capacity_for(nbytes))
            self.capacity = self._block.capacity
        return self._block.address

    def read(self, dtype: str, offset: int) -> int:
        """An integer that a kernel has left here."""
        assert self._block is not None
        number: int = READERS[dtype](self._block.memory, offset)[0]
        return number

    def release(self) -> None:
        self._block, self.capacity = None, 0


arena = Arena()
