"""Memory that is shared with another library, and when each side may use it again.

A loan of GPU memory ends in a finalizer, which must not call the driver. `settle` does that later.
"""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any

from jtvm.backends.buffer import Buffer, Export
from jtvm.backends.cpu.pool import Block, Pool
from jtvm.ir.dtypes import ITEMSIZE

if TYPE_CHECKING:
    from jtvm.backends.cuda.gpu import Event, Gpu

# The handle of CUDA's default stream, in DLPack and in the driver.
LEGACY_STREAM = 1


class _Ending:
    """`memory` is ours and was lent, or is another's and was borrowed."""

    def __init__(self, gpu: Gpu, memory: object) -> None:
        self.gpu, self.memory = gpu, memory
        self.last_use: Event | None = None


endings: deque[_Ending] = deque()
# The ids of the `Borrowed` buffers. While there is none, nobody has to look for one.
borrowed: set[int] = set()


class Lent(Export):
    def __del__(self) -> None:
        if self.buffer.gpu:
            endings.append(_Ending(self.buffer.gpu, Export(self.buffer)))
        super().__del__()


class Borrowed(Buffer):
    """It counts as exported, so it is never moved or overwritten. Its copies come from `pool`."""

    __slots__ = ("_own_block",)

    def __init__(self, pool: Pool, memory: Any, address: int, size: int, dtype: str) -> None:
        """`memory` keeps the loan open. On the host it is an array of the bytes."""
        super().__init__(pool, 0, dtype)
        self._own_block, self._block = self._block, Block(memory, address, size * ITEMSIZE[dtype])
        self.address, self.size, self.exports = address, size, 1
        self.set_constant(False)
        borrowed.add(id(self))

    def __del__(self) -> None:
        if self._pool is not None:
            borrowed.discard(id(self))
            if self.gpu:
                endings.append(_Ending(self.gpu, self._block.memory))
            self._block, self.size = self._own_block, 0
            super().__del__()


def settle(wait: bool = False) -> None:
    """Let go of the memory that the other side's queued work, or ours, has done with."""
    for _ in range(len(endings)):
        ending = endings.popleft()
        gpu = ending.gpu
        if isinstance(ending.memory, Export):
            # The consumer's own stream may be gone by now, so only the default one can be asked.
            gpu.follow(gpu.mark(LEGACY_STREAM))
            continue
        ending.last_use = ending.last_use or gpu.mark()
        if wait:
            ending.last_use.wait()
        elif not ending.last_use.has_passed:
            endings.append(ending)
