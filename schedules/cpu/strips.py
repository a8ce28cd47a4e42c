"""The row operand of a contraction, a strip of a few rows at a time: in place, or from a copy."""

from __future__ import annotations

from collections.abc import Callable

from jtvm.ir import expr
from jtvm.ir.expr import Expr
from jtvm.ir.kernel import Load
from jtvm.schedules.cpu.depth import DepthBlock, DepthBlocks
from jtvm.schedules.cpu.point import Point, vector_widths
from jtvm.schedules.cpu.product import Product
from jtvm.schedules.cpu.program import Frame
from jtvm.schedules.tir import Integer, PrimExpr, int64, lesser, load, quotient, tirx

# Runs a body at each step of a block, and hands it the step's number and each row's factor.
Body = Callable[[Integer, list[PrimExpr]], None]
Steps = Callable[[Body], None]

# Rows that lie side by side are copied for several strips at once, which reads whole cache lines.
_STRIPS_COPIED_TOGETHER = 8


class Strips:
    """A strip that runs past the last row repeats that row, whose copies are never stored."""

    def __init__(
        self,
        frame: Frame,
        product: Product,
        blocks: DepthBlocks,
        height: int,
        lanes: int,
        packs: bool,
    ) -> None:
        assert frame.kernel.contraction is not None
        self._frame, self._builder = frame, frame.builder
        self._product, self._height, self._lanes, self._packs = product, height, lanes, packs
        self._value = frame.kernel.contraction.rows
        self._steps = blocks.most_steps
        self._pitch = height * blocks.most_steps
        self._copy = frame.scratch(product.dtype, _STRIPS_COPIED_TOGETHER * self._pitch)
        self.row_count = frame.size(frame.kernel.volume(product.rows))

    def at_row(self, point: Point, row: Integer) -> Point:
        axes = self._product.rows
        indices = self._builder.digits(row, list(map(point.extent, axes)))
        return point.at(dict(zip(axes, indices, strict=True)))

    def rows(self, point: Point, top: Integer) -> list[Point]:
        numbers = (lesser(top + n, self.row_count - 1) for n in range(self._height))
        return [self.at_row(point, self._builder.let(number)) for number in numbers]

    def prepare(
        self, point: Point, block: DepthBlock, rows: list[Point], strip: Integer, top: Integer
    ) -> Steps:
        """Make strip number `strip` of the task readable. Strips must come in order."""
        if self._product.direct is None:
            self._copy_rows(block, rows)
            return self._from_copy(block, 0, self._steps, 1)
        builder, (row_offset, step_offset) = self._builder, self._product.direct
        source = point.kernel.values[self._value]
        assert isinstance(source, Load)
        memory = self._frame.buffers[source.operand]
        offsets = [builder.let(row.index(row_offset)) for row in rows]

        def in_place(body: Body, condition: Expr = expr.TRUE) -> None:
            def step(inner: Point) -> None:
                shift = builder.let(inner.index(step_offset))
                body(
                    builder.let(block.step(inner)),
                    [load(memory, start + shift) for start in offsets],
                )

            block.run_where(point.at({}), condition, step)

        if not self._packs:
            return lambda body: in_place(body, self._real_steps())

        def copy_together(inner: Point) -> None:
            first = builder.let(offsets[0] + inner.index(step_offset))
            place = builder.let(block.step(inner) * self._height)
            for n in range(_STRIPS_COPIED_TOGETHER):
                row = 0
                for lanes in vector_widths(8, self._height):
                    lane = row + builder.lane_of(lanes)
                    element = load(memory, first + n * self._height + lane)
                    builder.store(self._copy, place + n * self._pitch + lane, element, lanes)
                    row += lanes

        def copy_apart(step: Integer, factors: list[PrimExpr]) -> None:
            for n, factor in enumerate(factors):
                builder.store(self._copy, step * self._height + n, factor)

        number = builder.let(
            strip - quotient(strip, _STRIPS_COPIED_TOGETHER) * _STRIPS_COPIED_TOGETHER
        )
        together = builder.let(self._are_side_by_side(point, top - number * self._height))
        with builder.when(tirx.And(together, tirx.EQ(int64(number), int64(0)))):
            block.run(point.at({}), copy_together)
        with builder.when(tirx.Not(together)):
            in_place(copy_apart)
        start = builder.let(tirx.Select(together, int64(number * self._pitch), int64(0)))
        return self._from_copy(block, start, 1, self._height)

    def _real_steps(self) -> Expr:
        """Where the columns exist. A stride leaves some taps of a gradient without weights."""
        kernel = self._frame.kernel
        assert kernel.contraction is not None
        columns = kernel.values[kernel.contraction.columns]
        conditions = expr.conjuncts(columns.guard) if isinstance(columns, Load) else ()
        batch = set(self._product.batch)
        known = batch | set(self._product.depth)
        return expr.all_of(
            c for c in conditions if c.axes & batch and kernel.axes_of(c) == c.axes <= known
        )

    def _are_side_by_side(self, point: Point, top: Integer) -> PrimExpr:
        """Whether the rows of the strips that would be copied together are adjacent in memory."""
        assert self._product.direct is not None
        innermost = self._product.rows[-1]
        is_contiguous = point.kernel.stride(self._product.direct[0], innermost) == 1
        run = point.extent(innermost) if is_contiguous else 1
        end = top - quotient(top, run) * run + _STRIPS_COPIED_TOGETHER * self._height
        return tirx.LE(int64(end), int64(run))

    def _copy_rows(self, block: DepthBlock, rows: list[Point]) -> None:
        """Any expression, evaluated in vectors along each row."""
        for n, row in enumerate(rows):

            def copy(inner: Point, start: int = n * self._steps) -> None:
                place = self._builder.let(start + block.step(inner)) + inner.lane
                self._builder.store(self._copy, place, inner.value(self._value), inner.lanes)

            block.run(row, copy, self._lanes)

    def _from_copy(
        self, block: DepthBlock, start: Integer, row_pitch: int, step_pitch: int
    ) -> Steps:
        def steps(body: Body) -> None:
            def one(step: Integer) -> None:
                places = (start + n * row_pitch + step * step_pitch for n in range(self._height))
                body(step, [load(self._copy, place) for place in places])

            self._builder.unrolled((0, block.steps(self._frame)), block.blocks.unroll, one)

        return steps
