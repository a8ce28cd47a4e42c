"""The column operand of a contraction, a block at a time: packed into panels, or where it lies."""

from __future__ import annotations

from typing import NamedTuple

from jtvm.ir.dtypes import ITEMSIZE
from jtvm.ir.expr import TRUE
from jtvm.ir.kernel import Load
from jtvm.schedules.cpu.depth import DepthBlock
from jtvm.schedules.cpu.in_place import even_pitch, is_faster_in_place
from jtvm.schedules.cpu.packing import Panels
from jtvm.schedules.cpu.point import Point
from jtvm.schedules.cpu.product import Product
from jtvm.schedules.cpu.program import Frame
from jtvm.schedules.estimates import estimated_volume
from jtvm.schedules.tir import Integer, Span, TirBuffer, int64, quotient, tirx


class Panel(NamedTuple):
    """Step `n` of a panel starts at `start + n * pitch`."""

    memory: TirBuffer
    start: Integer
    pitch: Integer


class Columns:
    """In place, only a last panel that is not whole is packed, lest it be read past its end."""

    def __init__(
        self, frame: Frame, product: Product, width: int, lanes: int, panel_count: int, steps: int
    ) -> None:
        # The extra step keeps the panels from all falling into the same sets of the cache.
        kernel, pitch = frame.kernel, (steps + 1) * width
        self._panels_address = frame.scratch_address(product.dtype, panel_count * pitch)
        buffer = frame.builder.memory(self._panels_address, product.dtype)
        panels = Panels(buffer, product.dtype, width, lanes, pitch)
        assert kernel.contraction is not None
        self._product, self._panels, self._value = product, panels, kernel.contraction.columns
        self._count = kernel.volume([product.column])
        self._load, self._pitch = kernel.values[self._value], even_pitch(kernel, product)
        self._is_in_place = (
            isinstance(self._load, Load)
            and self._load.guard == TRUE
            and kernel.operands[self._load.operand].dtype == self._load.dtype == product.dtype
            and isinstance(self._pitch, int)
            and is_faster_in_place(
                estimated_volume(kernel, product.rows),
                estimated_volume(kernel, [*product.depth, product.column]),
                self._pitch * ITEMSIZE[product.dtype],
            )
        )

    def _packed(self, point: Point, span: Span) -> Span:
        if not self._is_in_place:
            return span
        width = self._panels.width
        return point.builder.let(span[0] + quotient(span[1] - span[0], width) * width), span[1]

    def start_task(self, point: Point, span: Span, steps: Integer) -> None:
        if self._count % self._panels.width:
            builder, (first, stop) = point.builder, self._packed(point, span)
            is_last = tirx.EQ(int64(stop), int64(point.frame.size(self._count)))
            with builder.when(tirx.And(is_last, tirx.LT(int64(first), int64(stop)))):
                self._panels.clear_last(builder, stop - first, steps)

    def enter(self, point: Point, block: DepthBlock, span: Span) -> None:
        """Make the block's columns `span` readable."""
        packed = self._packed(point, span)
        if not self._is_in_place:
            self._panels.pack(point.at({}), block, self._value, self._product.column, span)
            return
        assert isinstance(self._load, Load)
        builder, itemsize = point.builder, ITEMSIZE[self._product.dtype]
        if self._count % self._panels.width:
            with builder.when(tirx.LT(int64(packed[0]), int64(packed[1]))):
                self._panels.pack(point.at({}), block, self._value, self._product.column, packed)
        first, *rest = block.blocks.inner
        corner = {first: block.span[0], **dict.fromkeys(rest, 0), self._product.column: span[0]}
        offset = point.at(corner).index(self._load.offset)
        self._address = builder.let(point.frame.addresses[self._load.operand] + offset * itemsize)
        self._whole = builder.let(quotient(packed[0] - span[0], self._panels.width))

    def panel(self, point: Point, number: Integer) -> Panel:
        builder, panels, dtype = point.builder, self._panels, self._product.dtype
        if not self._is_in_place:
            return Panel(panels.buffer, builder.let(number * panels.pitch), panels.width)
        address, pitch = self._address + number * (panels.width * ITEMSIZE[dtype]), self._pitch
        if self._count % panels.width:
            is_whole = builder.let(tirx.LT(int64(number), int64(self._whole)))
            address = tirx.Select(is_whole, address, self._panels_address)
            pitch = builder.let(tirx.Select(is_whole, int64(pitch), int64(panels.width)))
        return Panel(builder.memory(builder.let(address), dtype), 0, pitch)
