"""The memory of one tensor, on the host or on a GPU."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jtvm.backends.cpu.moving import move
from jtvm.backends.cpu.pool import COUNT_TENSORS, Pool, capacity_for, host_memory
from jtvm.interrupts import uninterrupted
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
        "exports",
        "gpu",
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
        self.gpu = pool.gpu
        # The views of it that others hold. While there is one, it stays where it is.
        self.exports = 0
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

    @staticmethod
    def of(pool: Pool, data: NDArray[Any], dtype: str) -> Buffer:
        """A copy of `data`, converted as NumPy converts."""
        buffer = Buffer(pool, data.size, dtype)
        buffer.write(data)
        return buffer

    def write(self, data: NDArray[Any]) -> None:
        """Fill its memory with the row-major elements of `data`."""
        if self.gpu:
            flat = np.ascontiguousarray(data, NUMPY[self.dtype]).reshape(-1)
            self.gpu.copier.upload(self.address, flat.view("uint8"))
        else:
            self.elements().reshape(data.shape)[...] = data

    @property
    def nbytes(self) -> int:
        return self.size * ITEMSIZE[self.dtype]

    def elements(self) -> NDArray[Any]:
        """On the host: a flat view in the order of memory, which must not outlive the buffer."""
        return np.ndarray(self.size, NUMPY[self.dtype], self._block.memory)

    def to_numpy(self, shape: Shape) -> NDArray[Any]:
        """A row-major copy."""
        if not self.gpu:
            elements = self.elements()
            return _row_major(elements if self.layout else elements.copy(), self.layout, shape)
        elements = np.empty(self.size, NUMPY[self.dtype])
        self.gpu.copier.read(self.address, elements.view("uint8"))
        return _row_major(elements, self.layout, shape)

    def download(self, shape: Shape) -> Arrival:
        """`to_numpy` as of now, without waiting for a GPU."""
        if not self.gpu:
            copy = self.to_numpy(shape)
            return Arrival(lambda: True, lambda: copy)
        download = self.gpu.copier.download(self.address, self.nbytes)
        elements, layout = np.empty(self.size, NUMPY[self.dtype]), self.layout

        def result() -> NDArray[Any]:
            download.finish(elements.view("uint8"))
            return _row_major(elements, layout, shape)

        return Arrival(lambda: download.is_ready, result)

    def item(self) -> Number:
        """The first element in memory."""
        memory = self._block.memory
        if self.gpu:
            memory = np.empty(ITEMSIZE[self.dtype], "uint8")
            self.gpu.copier.read(self.address, memory)
        reader = READERS.get(self.dtype)
        if reader is None:
            return float(np.ndarray(1, NUMPY[self.dtype], memory)[0])
        number: Number = reader(memory)[0]
        return number

    def copy(self, pool: Pool | None = None) -> Buffer:
        """In the same layout, by default from the same pool. Only a copy to the host waits."""
        pool = pool or self._pool
        assert pool is not None
        copy = Buffer(pool, self.size, self.dtype, self.layout)
        if not self.size:
            return copy
        if copy.gpu and self.gpu:
            copy.gpu.copier.copy(copy.address, self.gpu, self.address, self.nbytes)
        elif copy.gpu:
            copy.gpu.copier.upload(copy.address, self.elements().view("uint8"))
        elif self.gpu:
            self.gpu.copier.read(self.address, copy.elements().view("uint8"))
        else:
            copy.elements()[:] = self.elements()
        return copy

    def move_to(self, pool: Pool) -> None:
        """It must not be exported."""
        assert not self.exports
        self._swap(self.copy(pool))

    def rearrange(self, layout: Layout | None) -> None:
        """Move the elements to another layout. No view of them may exist."""
        if layout == self.layout:
            return
        if layout and self.layout:
            self.rearrange(None)
        assert self._pool is not None
        moved = Buffer(self._pool, self.size, self.dtype, layout)
        if self.gpu:
            # A program with no GPU does not pay for the import.
            from jtvm.backends.cuda import moving

            moving.move(self.gpu, self, moved)
        else:
            move(self.elements(), self.layout, moved.elements(), layout, self._pool)
        self._swap(moved)

    @uninterrupted
    def _swap(self, other: Buffer) -> None:
        """Take the other's memory, and leave it this one's to free."""
        self._block, other._block = other._block, self._block
        self._pool, other._pool = other._pool, self._pool
        self.address, self.gpu, self.layout = other.address, other.gpu, other.layout

    def set_constant(self, is_constant: bool) -> None:
        """One that has stopped being constant never is again, lest it move back and forth."""
        self._is_settled |= not is_constant
        self.is_constant = not self._is_settled

    def export(self, shape: Shape) -> NDArray[Any]:
        """A writable row-major view. While one lives, the buffer is not freed, reused or moved.

        A GPU's buffer moves to the host for it. One that cannot move gives a read-only copy.
        """
        if self.gpu and self.exports:
            copy = self.to_numpy(shape)
            copy.flags.writeable = False
            return copy
        if self.gpu:
            self.move_to(host_memory.pool)
        self.set_constant(False)
        self.rearrange(None)
        return np.asarray(Export(self)).view(NUMPY[self.dtype]).reshape(shape)


def _row_major(elements: NDArray[Any], layout: Layout | None, shape: Shape) -> NDArray[Any]:
    if layout is None:
        return elements.reshape(shape)
    copy = np.empty_like(elements)
    move(elements, layout, copy, None, host_memory.pool)
    return copy.reshape(shape)


class Arrival(NamedTuple):
    """A copy on its way to the host. `result` waits for it, and can be called once."""

    poll: Callable[[], bool]
    result: Callable[[], NDArray[Any]]

    @property
    def is_ready(self) -> bool:
        return self.poll()


class Export:
    """The base of exported arrays. Its reference to the buffer is what protects that."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        buffer.exports += 1
        self.__array_interface__ = {
            "version": 3,
            "shape": (buffer.nbytes,),
            "typestr": "|u1",
            "data": (buffer.address, False),
        }

    def __del__(self) -> None:
        self.buffer.exports -= 1
