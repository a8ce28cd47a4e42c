"""Fetches what a tile's epilogue will touch while the tile is being multiplied.

After a shallow product, such as a weight gradient with the optimizer's update behind it, the
epilogue would spend its time waiting for memory. A burst of prefetches only moves the wait, so
they are spread over the steps.
"""

from __future__ import annotations

from jtvm.ir.dtypes import ITEMSIZE
from jtvm.ir.kernel import Kernel, Load, Store, loads_of, sources_of_all
from jtvm.schedules.cpu.point import Point
from jtvm.schedules.cpu.product import Product
from jtvm.schedules.cpu.program import Frame
from jtvm.schedules.cpu.target import CACHE_LINE
from jtvm.schedules.estimates import estimated_volume
from jtvm.schedules.tir import Integer, PrimExpr, int64, load, tirx

_SMALLEST_RESULT = 1 << 17
_DEEPEST_BLOCK = 384


def _streamed_accesses(kernel: Kernel, product: Product) -> list[Load | Store]:
    loads = loads_of(kernel.values, sources_of_all(kernel.stores)).values()
    accesses: list[Load | Store] = [*loads, *kernel.stores]
    return [
        access
        for access in accesses
        if kernel.stride(access.offset, product.column) == 1
        and not access.offset.axes.isdisjoint(product.rows)
        and ITEMSIZE[kernel.operands[access.operand].dtype] == ITEMSIZE[product.dtype]
    ]


class Prefetcher:
    """A table of the cache lines of a strip's first tile. The others lie further along."""

    def __init__(self, frame: Frame, product: Product, height: int, width: int, steps: int) -> None:
        kernel, itemsize = frame.kernel, ITEMSIZE[product.dtype]
        results = estimated_volume(kernel, kernel.kept)
        is_worthwhile = steps <= _DEEPEST_BLOCK and results >= _SMALLEST_RESULT
        self._accesses = _streamed_accesses(kernel, product) if is_worthwhile else []
        self._frame, self._column, self._itemsize = frame, product.column, itemsize
        self._tile_bytes = width * itemsize
        self._lines = range(0, self._tile_bytes, CACHE_LINE)
        self._size = 1 << (len(self._accesses) * height * len(self._lines) - 1).bit_length()
        self._steps_per_line_bits = max(steps // self._size, 1).bit_length() - 1
        self._table = frame.scratch("int64", self._size)

    def aim(self, rows: list[Point], column: Integer, is_last_block: PrimExpr | bool) -> None:
        """Before the last block there is no epilogue: the table then points at the scratch."""
        builder, addresses = self._frame.builder, []
        for access in self._accesses:
            for row in rows:
                offset = row.at({self._column: column}).index(access.offset)
                start = self._frame.addresses[access.operand] + offset * self._itemsize
                if is_last_block is not True:
                    start = tirx.Select(is_last_block, start, self._frame.program.scratch)
                start = builder.let(start)
                addresses += [start + line for line in self._lines]
        for n in range(self._size if addresses else 0):
            builder.store(self._table, n, addresses[n % len(addresses)])

    def fetch(self, panel: Integer, step: Integer) -> None:
        if self._accesses:
            line = tirx.RShift(int64(step), int64(self._steps_per_line_bits))
            address = load(self._table, tirx.BitwiseAnd(line, int64(self._size - 1)))
            self._frame.builder.prefetch(address + panel * self._tile_bytes)
