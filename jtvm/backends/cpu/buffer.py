"""The memory of one tensor on the host."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jtvm.backends.cpu.moving import move
from jtvm.backends.cpu.pool import COUNT_TENSORS, Pool, capacity_for
from jtvm.ir.dtypes import DTYPES, ITEMSIZE, NUMPY, Number, Shape
from jtvm.ir.layout import Layout
from jtvm.settings import allocator_counters

# For each dtype that `struct` knows: a function of memory and an offset, giving a tuple of one.
READERS: dict[str, Callable[..., tuple[Any, ...]]] = {
    name: struct.Struct(NUMPY[name].char).unpack_from for name in DTYPES - {"bfloat16"}
}


class Buffer:
    """`size` elements in the order of `layout`. Every reshape of the tensor shares this object."""

    __slots__ = (
        "_block",
        "_is_settled",
        "_pool",
        "address",
        "dtype",
        "is_constant",
        "layout",
        "register",
        "size",
    )

    def __init__(self, pool: Pool, size: int, dtype: str, layout: Layout | None = None) -> None:
        self._pool: Pool | None = None
        nbytes = size * ITEMSIZE[dtype]
        self._block = block = pool.take(capacity_for(nbytes))
        self._pool = pool
        self.address = block.address
        self.size = size
        self.dtype = dtype
        self.layout = layout
        # Whether it is read many times, so that a plan may move it to the layout that it likes.
        self.is_constant = self._is_settled = False
        # The recording that saw it last, and its number there.
        self.register: tuple[int, int] | None = None
        if pool.counting == COUNT_TENSORS:
            allocator_counters.alloc_call += 1
            allocator_counters.alloc_byte += nbytes

    def __del__(self) -> None:
        pool = self._pool
        if pool is not None:
            pool.give_back(self._block)
            if pool.counting and pool.counting == COUNT_TENSORS:
                allocator_counters.free_call += 1
                allocator_counters.free_byte += self.nbytes

    @property
    def nbytes(self) -> int:
        return self.size * ITEMSIZE[self.dtype]

    def elements(self) -> NDArray[Any]:
        """A flat view in the order of memory, which must not outlive the buffer."""
        return np.ndarray(self.size, NUMPY[self.dtype], self._block.memory)

    def to_numpy(self, shape: Shape) -> NDArray[Any]:
        """A row-major copy."""
        if self.layout is None:
            return self.elements().reshape(shape).copy()
        assert self._pool is not None
        copy = np.empty(self.size, NUMPY[self.dtype])
        move(self.elements(), self.layout, copy, None, self._pool)
        return copy.reshape(shape)

    def item(self) -> Number:
        """The first element in memory."""
        reader = READERS.get(self.dtype)
        if reader is None:
            return float(self.elements()[0])
        number: Number = reader(self._block.memory)[0]
        return number

    def rearrange(self, layout: Layout | None) -> None:
        """Move the elements to another layout. No view of them may exist."""
        if layout != self.layout:
            assert self._pool is not None
            moved = Buffer(self._pool, self.size, self.dtype)
            move(self.elements(), self.layout, moved.elements(), layout, self._pool)
            self._block, moved._block = moved._block, self._block
            self.address, self.layout = moved.address, layout

    def set_constant(self, is_constant: bool) -> None:
        """One that has stopped being constant never is again, lest it move back and forth."""
        self._is_settled |= not is_constant
        self.is_constant = not self._is_settled

    def export(self, shape: Shape) -> NDArray[Any]:
        """A writable row-major view. While one lives, the buffer is not freed, reused or moved."""
        self.set_constant(False)
        self.rearrange(None)
        return np.asarray(_Export(self)).view(NUMPY[self.dtype]).reshape(shape)


class _Export:
    """The base of exported arrays. Its reference to the buffer is what protects that."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        self.__array_interface__ = {
            "version": 3,
            "shape": (buffer.nbytes,),
            "typestr": "|u1",
            "data": (buffer.address, False),
        }
