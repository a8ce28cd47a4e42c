"""The TIR of the `winograd` template.

A task takes a block of rows and columns. For each block of the depth it transforms both operands,
unless an earlier phase has, and multiplies their matrices point by point. The products stay in the
L2 cache until they are transformed back, and go through the kernel's epilogue.
"""

from __future__ import annotations

import dataclasses
import math

from jtvm.ir.dtypes import register_type
from jtvm.ir.kernel import Kernel, Operand, sources_of_all
from jtvm.schedules.cpu import rows as row_template
from jtvm.schedules.cpu.point import Point
from jtvm.schedules.cpu.program import Frame, Program
from jtvm.schedules.cpu.register_tile import RegisterTile
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.cpu.winograd import matrices
from jtvm.schedules.cpu.winograd.operands import (
    GAP,
    Geometry,
    Gradient,
    Image,
    Memory,
    Weights,
    span_of,
    tap_index,
)
from jtvm.schedules.cpu.winograd.template import WINOGRAD_KNOB, Shape
from jtvm.schedules.cpu.winograd.transform import Transform
from jtvm.schedules.cpu.winograd.windows import TAPS, windows_of
from jtvm.schedules.estimates import vectors_in_flight
from jtvm.schedules.loops import in_parts
from jtvm.schedules.template import Config
from jtvm.schedules.tir import Integer, PrimExpr, Span, int64, load, quotient, tirx

_UNROLL = 4


def emit(program: Program, kernel: Kernel, config: Config, target: CpuTarget) -> None:
    windows, shape = windows_of(kernel), Shape(kernel, target)
    assert windows is not None
    blocks, second = shape.blocks(config), None
    if blocks.parts > 1:
        kernel, second = in_parts(kernel, blocks.parts, register_type, program.temporary)
    width = config["tile_vectors"] * shape.lanes
    geometry = Geometry(kernel, windows, blocks, config[WINOGRAD_KNOB], shape.lanes, width)
    sizes = {
        "shared_rows": blocks.down * geometry.row_pitch,
        "shared_columns": blocks.across * geometry.column_pitch,
    }
    shared = {
        knob: program.temporary("float32", GAP + size * blocks.steps * blocks.points)
        for knob, size in sizes.items()
        if config[knob]
    }
    operands = (*kernel.operands, *[Operand("float32")] * len(shared))
    geometry = dataclasses.replace(geometry, kernel=dataclasses.replace(kernel, operands=operands))
    tasks = _Tasks(geometry, config["tile_rows"], *map(shared.get, sizes))
    tasks.emit_shared(program)
    tasks.emit(program)
    if second is not None:
        row_template.emit_whole(program, second, target)


class _Tasks:
    """The two numbers are those of the operands that hold the shared transforms, if any."""

    def __init__(
        self, geometry: Geometry, height: int, shared_rows: int | None, shared_columns: int | None
    ) -> None:
        self.geometry, self.blocks, self.kernel = geometry, geometry.blocks, geometry.kernel
        self.height = min(height, self.blocks.tall)
        self.shared_rows, self.shared_columns = shared_rows, shared_columns
        self.other = Gradient if geometry.windows.is_weight_gradient else Weights
        self.product_pitch = self.blocks.tall * self.blocks.wide + GAP

    def _shared(
        self, frame: Frame, operand: int, pitch: int, block: Integer, step: Integer
    ) -> Memory:
        start = GAP + (block * self.blocks.steps + step) * (self.blocks.points * pitch)
        return Memory(frame.buffers[operand], frame.builder.let(start))

    def emit_shared(self, program: Program) -> None:
        geometry, blocks = self.geometry, self.blocks
        if self.shared_rows is not None:
            work = blocks.points * blocks.rows * blocks.depth
            with program.phase(self.kernel, blocks.down * blocks.steps, work) as frame:
                image = Image(frame, geometry)
                with frame.iterations() as task:
                    block, step = frame.builder.digits(task, [blocks.down, blocks.steps])
                    into = self._shared(frame, self.shared_rows, geometry.row_pitch, block, step)
                    image.transform(self._rows(frame, block), self._depth(frame, step), into)
        if self.shared_columns is not None:
            work, pitch = blocks.points * blocks.columns * blocks.depth, geometry.column_pitch
            with program.phase(self.kernel, blocks.across * blocks.steps, work) as frame:
                other = self.other(frame, geometry)
                with frame.iterations() as task:
                    step, block = frame.builder.digits(task, [blocks.steps, blocks.across])
                    into = self._shared(frame, self.shared_columns, pitch, block, step)
                    other.transform(self._depth(frame, step), self._columns(frame, block), into)

    def _rows(self, frame: Frame, block: Integer) -> Span:
        return span_of(frame, block, self.blocks.tall, self.blocks.rows)

    def _columns(self, frame: Frame, block: Integer) -> Span:
        return span_of(frame, block, self.blocks.wide, self.blocks.columns)

    def _depth(self, frame: Frame, block: Integer) -> Span:
        return span_of(frame, block, self.blocks.deep, self.blocks.depth)

    def emit(self, program: Program) -> None:
        geometry, blocks = self.geometry, self.blocks
        grid: list[Integer] = [blocks.parts, blocks.down, blocks.across]
        work = blocks.points * blocks.rows * blocks.columns * blocks.depth // geometry.lanes
        with program.phase(self.kernel, math.prod(grid), work) as frame:
            self.products = frame.scratch("float32", blocks.points * self.product_pitch)
            with frame.iterations() as task:
                builder = frame.builder
                part, down, across = builder.digits(task, grid)
                first, stop = (
                    builder.let(quotient((part + n) * blocks.steps, blocks.parts)) for n in (0, 1)
                )
                rows, columns = self._rows(frame, down), self._columns(frame, across)
                with builder.loop(first, stop) as step:
                    depth = self._depth(frame, step)
                    a = self._row_block(frame, down, step, rows, depth)
                    b = self._column_block(frame, across, step, depth, columns)
                    is_later = blocks.steps > blocks.parts and tirx.GT(int64(step), int64(first))
                    self._multiply(frame, a, b, (rows, columns, depth), is_later)
                point = Point(frame)
                if blocks.parts > 1:
                    point = point.at({len(self.kernel.extents) - 1: part})
                self._finish(point, rows, columns)

    def _row_block(
        self, frame: Frame, block: Integer, step: Integer, rows: Span, depth: Span
    ) -> Memory:
        pitch = self.geometry.row_pitch
        if self.shared_rows is not None:
            return self._shared(frame, self.shared_rows, pitch, block, step)
        own = Memory(frame.scratch("float32", GAP + self.blocks.points * pitch), GAP)
        Image(frame, self.geometry).transform(rows, depth, own)
        return own

    def _column_block(
        self, frame: Frame, block: Integer, step: Integer, depth: Span, columns: Span
    ) -> Memory:
        pitch = self.geometry.column_pitch
        if self.shared_columns is not None:
            return self._shared(frame, self.shared_columns, pitch, block, step)
        own = Memory(frame.scratch("float32", self.blocks.points * pitch), 0)
        self.other(frame, self.geometry).transform(depth, columns, own)
        return own

    def _multiply(
        self, frame: Frame, a: Memory, b: Memory, spans: tuple[Span, ...], is_later: PrimExpr
    ) -> None:
        """A strip that runs past the last row multiplies whatever lies there, to no effect."""
        builder, geometry, blocks, width = (
            frame.builder,
            self.geometry,
            self.blocks,
            self.geometry.width,
        )
        rows, columns, steps = (builder.let(stop - start) for start, stop in spans)
        panels = builder.let(quotient(columns + (width - 1), width))
        whole, rest = divmod(blocks.tall, self.height)
        strips = whole
        if not isinstance(rows, int):
            needed = quotient(rows + (self.height - 1), self.height)
            strips = builder.let(tirx.Min(needed, int64(whole)))
        with builder.loop(0, blocks.points) as point, builder.loop(0, panels) as panel:
            left = Memory(a.buffer, builder.let(a.start + point * geometry.row_pitch))
            start = b.start + point * geometry.column_pitch + panel * (blocks.deep * width)
            right = Memory(b.buffer, builder.let(start))
            corner = builder.let(point * self.product_pitch + panel * width)
            with builder.loop(0, strips) as strip:
                tile = (builder.let(strip * self.height), self.height)
                self._tile(frame, left, right, corner, tile, steps, is_later)
            if rest:
                self._tile(frame, left, right, corner, (blocks.tall - rest, rest), steps, is_later)

    def _tile(
        self,
        frame: Frame,
        a: Memory,
        b: Memory,
        corner: Integer,
        rows: tuple[Integer, int],
        steps: Integer,
        is_later: PrimExpr,
    ) -> None:
        builder, blocks, (top, height) = frame.builder, self.blocks, rows
        lanes, width = self.geometry.lanes, self.geometry.width
        is_gradient = self.geometry.windows.is_weight_gradient
        row_stride, step_stride = (1, blocks.tall) if is_gradient else (blocks.deep, 1)
        tile = RegisterTile(builder, "float32", height, width, lanes)
        first_row = builder.let(a.start + top * row_stride)

        def multiply(step: Integer) -> None:
            row = builder.let(first_row + step * step_stride)
            factors = [load(a.buffer, row + n * row_stride) for n in range(height)]
            tile.multiply(factors, b.buffer, builder.let(b.start + step * width))

        builder.unrolled((0, steps), _UNROLL, multiply)
        tile.store(self.products, builder.let(corner + top * blocks.wide), blocks.wide, is_later)

    def _finish(self, point: Point, rows: Span, columns: Span) -> None:
        builder, geometry, blocks = point.builder, self.geometry, self.blocks
        windows, lanes = geometry.windows, geometry.lanes
        side, pitch = TAPS if windows.is_weight_gradient else geometry.side, blocks.wide + GAP
        results = point.frame.scratch("float32", side * side * pitch)
        transform = Transform(point.frame, lanes, blocks.wide)
        vectors = builder.let(quotient(columns[1] - columns[0] + (lanes - 1), lanes))
        with builder.loop(*rows) as row:
            start = builder.let((row - rows[0]) * blocks.wide)

            def read(i: Integer, j: Integer, first: Integer) -> PrimExpr:
                place = start + (i * geometry.window + j) * self.product_pitch + first
                return load(self.products, builder.let(place) + builder.lane)

            def write(i: Integer, j: Integer, first: Integer, value: PrimExpr) -> None:
                place = builder.let((i * side + j) * pitch + first)
                builder.store(results, place + builder.lane, value, lanes)

            transform.apply(matrices.results(geometry.window, side), vectors, read, write)
            extents: list[Integer] = [TAPS, TAPS]
            if windows.is_weight_gradient:
                at_row = point.at({windows.channel: row})
            else:
                at_row, corner = geometry.tile(point, row)
                extents = geometry.inside(point, corner)
            with builder.loop(0, extents[0]) as i, builder.loop(0, extents[1]) as j:
                indices = {}
                for n, (slide, step) in enumerate(zip(windows.slides, (i, j), strict=True)):
                    if windows.is_weight_gradient:
                        indices[slide.tap] = builder.let(tap_index(slide, step))
                    else:
                        indices[slide.position] = builder.let(corner[n] + step)
                totals = Memory(results, builder.let((i * side + j) * pitch - columns[0]))
                self._epilogue(at_row.at(indices), totals, columns)

    def _epilogue(self, point: Point, totals: Memory, columns: Span) -> None:
        kernel, axis = self.kernel, self.geometry.windows.feature
        assert kernel.contraction is not None
        fold = kernel.contraction.fold

        def finish(inner: Point) -> None:
            total = load(totals.buffer, totals.start + inner.indices[axis] + inner.lane)
            inner.known[fold] = point.builder.let(total, inner.lanes)
            inner.write(kernel.stores)

        lanes = math.gcd(self.geometry.lanes * vectors_in_flight(kernel), self.blocks.wide)
        point.nest([axis], finish, sources_of_all(kernel.stores), {axis: columns}, (axis, lanes))
