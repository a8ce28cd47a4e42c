"""The TIR of the `transpose` template.

A task takes one block. It turns the crossing loads over into scratch memory, computes row by row,
and turns the crossing stores back. Every access to an operand is then contiguous.
"""

from __future__ import annotations

from collections.abc import Callable

from jtvm.ir.dtypes import ITEMSIZE
from jtvm.ir.kernel import Kernel, Load, Store, sources_of_all
from jtvm.schedules import scalar
from jtvm.schedules.cpu.packing import transposed
from jtvm.schedules.cpu.point import Point
from jtvm.schedules.cpu.program import Frame, Program
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.cpu.transpose_template import LARGEST_SQUARE, crossing_of
from jtvm.schedules.estimates import cost_per_point, exact_volume
from jtvm.schedules.template import Config
from jtvm.schedules.tir import (
    Integer,
    PrimExpr,
    Span,
    TirBuffer,
    int64,
    lesser,
    load,
    quotient,
    tirx,
)


def emit(program: Program, kernel: Kernel, config: Config, target: CpuTarget) -> None:
    crossing, side = crossing_of(kernel), config["block"]
    assert crossing is not None
    outer = [n for n in kernel.kept if n not in crossing]
    counts = [(kernel.extents[n] + (side - 1)) // side for n in crossing]
    tasks = exact_volume(kernel, outer) * counts[0] * counts[1]
    work = exact_volume(kernel, kernel.kept) * cost_per_point(kernel) // 4
    with program.phase(kernel, tasks, work) as frame:
        builder, outside = frame.builder, Point(frame)
        blocks = _Blocks(frame, config, target)
        outside.hoist(sources_of_all(kernel.stores))
        extents = [
            *map(outside.extent, outer),
            *(builder.let(outside.index(n)) for n in counts[::-1]),
        ]
        with frame.iterations() as task:
            *indices, down, along = builder.digits(task, extents)
            spans = {
                n: (builder.let(k * side), builder.let(lesser((k + 1) * side, outside.extent(n))))
                for n, k in zip(crossing, (along, down), strict=True)
            }
            blocks.run(outside.at(dict(zip(outer, indices, strict=True))), spans)


class _Blocks:
    def __init__(self, frame: Frame, config: Config, target: CpuTarget) -> None:
        self.kernel, self.builder = frame.kernel, frame.builder
        self.lanes, self.side, self.vector_bytes = (
            config["lanes"],
            config["block"],
            target.vector_bytes,
        )
        crossing = crossing_of(self.kernel)
        assert crossing is not None
        self.along, self.down = crossing

        def room(dtype: str) -> TirBuffer:
            return frame.scratch(scalar.memory_type(dtype), self.side**2)

        self.loads = {
            n: room(value.dtype)
            for n, value in enumerate(self.kernel.values)
            if isinstance(value, Load) and crossing.turns(self.kernel, value)
        }
        self.stores = {
            store: room(self.kernel.operands[store.operand].dtype)
            for store in self.kernel.stores
            if crossing.turns(self.kernel, store)
        }
        self.spans: dict[int, Span] = {}

    def _place(self, point: Point) -> Integer:
        row, column = (point.indices[n] - self.spans[n][0] for n in (self.down, self.along))
        return self.builder.let(row * self.side + column) + point.lane

    def run(self, point: Point, spans: dict[int, Span]) -> None:
        self.spans = spans
        for n, room in self.loads.items():
            self._turn_in(point, n, room)
        axes = [self.down, self.along]
        point.nest(axes, self._compute, (), spans, (self.along, self.lanes))
        for store, room in self.stores.items():
            self._turn_out(point, store, room)

    def _compute(self, point: Point) -> None:
        kernel, place = self.kernel, self._place(point)
        for n, room in self.loads.items():
            element = scalar.from_memory(load(room, place), kernel.values[n].dtype)
            point.known[n] = self.builder.let(element, point.lanes)
        for store, room in self.stores.items():
            stored = scalar.to_memory(
                point.value(store.value), kernel.operands[store.operand].dtype
            )
            self.builder.store(room, place, stored, point.lanes)
        point.write(store for store in kernel.stores if store not in self.stores)

    def _turn_in(self, point: Point, n: int, room: TirBuffer) -> None:
        dtype = self.kernel.values[n].dtype

        def read(inner: Point) -> PrimExpr:
            return scalar.to_memory(inner.value(n), dtype)

        def write(inner: Point, element: PrimExpr) -> None:
            self.builder.store(room, self._place(inner), element, inner.lanes)

        self._turn(point, dtype, (self.down, read), (self.along, write))

    def _turn_out(self, point: Point, store: Store, room: TirBuffer) -> None:
        def read(inner: Point) -> PrimExpr:
            return load(room, self._place(inner))

        def write(inner: Point, element: PrimExpr) -> None:
            where = inner.index(store.offset) + inner.lane
            self.builder.store(point.frame.buffers[store.operand], where, element, inner.lanes)

        dtype = self.kernel.operands[store.operand].dtype
        self._turn(point, dtype, (self.along, read), (self.down, write))

    def _turn(
        self,
        point: Point,
        dtype: str,
        source: tuple[int, Callable[[Point], PrimExpr]],
        sink: tuple[int, Callable[[Point, PrimExpr], None]],
    ) -> None:
        """Read vectors along one loop and write them along the other, and the rest one by one."""
        builder, stored = self.builder, scalar.memory_type(dtype)
        size = min(LARGEST_SQUARE, self.vector_bytes // ITEMSIZE[dtype])
        (read_axis, read), (write_axis, write) = source, sink
        whole = tirx.Ramp(int64(0), int64(1), size)
        (top, bottom), (left, right) = self.spans[self.along], self.spans[self.down]
        bands, squares = (builder.let(quotient(n, size)) for n in (bottom - top, right - left))

        def line(corner: dict[int, Integer], axis: int, number: int) -> Point:
            other = read_axis + write_axis - axis
            return point.at({other: corner[other] + number}).along(axis, corner[axis], size)

        with builder.loop(0, bands) as band, builder.loop(0, squares) as square:
            corner = {self.along: top + band * size, self.down: left + square * size}
            rows = [builder.local(stored, size) for _ in range(size)]
            for n, row in enumerate(rows):
                builder.store(row, builder.lane, read(line(corner, read_axis, n)), size)
            for n, vector in enumerate(transposed(builder, [load(row, whole) for row in rows])):
                builder.store(rows[n], whole, vector)
                write(line(corner, write_axis, n), load(rows[n], builder.lane))
        with builder.loop(top, bottom) as row:
            is_done = tirx.LT(int64(row), int64(top + bands * size))
            start = builder.let(tirx.Select(is_done, int64(left + squares * size), int64(left)))
            with builder.loop(start, right) as column:
                inner = point.at({self.along: row, self.down: column})
                write(inner, read(inner))
