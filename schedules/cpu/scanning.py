"""The TIR of the `scan` template."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from jtvm.ir.integers import ceil_div
from jtvm.ir.kernel import Fold, Kernel, Load, Operand
from jtvm.ir.sizes import largest, smallest
from jtvm.schedules import scalar
from jtvm.schedules.along import part_totals, prefix_of, row_loop
from jtvm.schedules.cpu.along import SCANNED_COLUMNS
from jtvm.schedules.cpu.point import Point
from jtvm.schedules.cpu.program import Frame, Program
from jtvm.schedules.cpu.rows import emit_whole
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.cpu.totals import Totals, total_type, widest_type
from jtvm.schedules.estimates import cost_per_point
from jtvm.schedules.template import Config
from jtvm.schedules.tir import Integer, Span, TirBuffer, int64, lesser, tirx

# Each total waits for the one before it.
_CYCLES_PER_STEP = 4


def emit(program: Program, kernel: Kernel, config: Config, target: CpuTarget) -> None:
    parts = min(config["parts"], smallest(kernel.volume(kernel.reduced)))
    if parts > 1:
        totals, kernel = _with_part_totals(kernel, parts, program)
        emit_whole(program, totals, target)
    _Scan(kernel, config["vector_axis"], config["lanes"], parts).emit(program)


def _with_part_totals(kernel: Kernel, parts: int, program: Program) -> tuple[Kernel, Kernel]:
    """The reduction that stores the total of each part but the last, and the scan with a last
    value that loads one. Both have a further loop, over those parts.
    """
    wide = widest_type(prefix_of(kernel).dtype)
    operand = program.temporary(wide, (parts - 1) * kernel.volume(kernel.kept))
    kernel = dataclasses.replace(kernel, operands=(*kernel.operands, Operand(wide)))
    totals = part_totals(kernel, parts - 1, kernel.volume(kernel.reduced) // parts, operand)
    return totals, dataclasses.replace(
        kernel,
        extents=(*kernel.extents, totals.extents[-1]),
        values=(*kernel.values, Load(wide, operand, totals.stores[0].offset)),
    )


class _Scan:
    """A task is one part of one row, or of a block of the rows along `axis`."""

    def __init__(self, kernel: Kernel, axis: int, lanes: int, parts: int) -> None:
        self.kernel, self.axis, self.lanes, self.parts = kernel, axis, lanes, parts
        self.row = row_loop(kernel)
        self.length = kernel.volume([self.row])
        self.across = [axis] if axis >= 0 else []
        self.part_loop = len(kernel.extents) - 1 if parts > 1 else None
        self.outer = [n for n in kernel.kept if n not in (axis, self.part_loop)]
        prefix = prefix_of(kernel)
        self.fold = Fold(prefix.dtype, prefix.combine, prefix.source)
        self.dtype = total_type(self.fold, largest(self.length))

    def emit(self, program: Program) -> None:
        kernel = self.kernel
        blocks = ceil_div(kernel.volume(self.across), SCANNED_COLUMNS)
        points = kernel.volume([*self.outer, *self.across, self.row])
        work = points * (cost_per_point(kernel) + _CYCLES_PER_STEP)
        work //= min(self.lanes, 4) if self.across else 1
        count = kernel.volume(self.outer) * blocks * self.parts
        with program.phase(kernel, count, work) as frame:
            outside, memory = Point(frame), self._memory(frame)
            with frame.iterations() as task:
                extents = [*map(outside.extent, self.outer), frame.size(blocks), self.parts]
                *indices, block, part = frame.builder.digits(task, extents)
                point = outside.at(dict(zip(self.outer, indices, strict=True)))
                spans = {self.row: self._part_span(frame, part)}
                for axis in self.across:
                    first = frame.builder.let(block * SCANNED_COLUMNS)
                    stop = lesser(first + SCANNED_COLUMNS, point.extent(axis))
                    spans[axis] = first, frame.builder.let(stop)
                self._task(point, part, spans, memory)

    def _memory(self, frame: Frame) -> TirBuffer:
        dtype = scalar.memory_type(self.dtype)
        return frame.scratch(dtype, SCANNED_COLUMNS) if self.across else frame.builder.local(dtype)

    def _part_span(self, frame: Frame, part: Integer) -> Span:
        """The last part takes what is left over."""
        length = frame.size(self.length)
        if self.parts == 1:
            return 0, length
        step = frame.size(self.length // self.parts)
        is_last = tirx.EQ(part, int64(self.parts - 1))
        stop = tirx.Select(is_last, int64(length), (part + 1) * step)
        return frame.builder.let(part * step), frame.builder.let(stop)

    def _task(self, point: Point, part: Integer, spans: dict[int, Span], memory: TirBuffer) -> None:
        kernel, builder = self.kernel, point.builder
        totals = Totals(builder, self.fold, self.dtype, memory)

        def run(loops: list[int], body: Callable[[Point, Integer], None]) -> None:
            def at_column(inner: Point) -> None:
                body(inner, inner.indices[self.axis] - spans[self.axis][0] if self.across else 0)

            vector = self.axis, self.lanes
            point.nest([*loops, *self.across], at_column, [self.fold.source], spans, vector)

        def step(inner: Point, column: Integer) -> None:
            totals.take(inner, column)
            inner.known[kernel.stores[0].value] = totals.result(column, inner.lanes)
            inner.write(kernel.stores)

        run([], lambda inner, column: totals.reset(column, inner.lanes))
        if self.part_loop is not None:
            of_parts = dataclasses.replace(self.fold, source=len(kernel.values) - 1)
            spans[self.part_loop] = 0, part
            run([self.part_loop], Totals(builder, of_parts, self.dtype, memory).take)
        run([self.row], step)
