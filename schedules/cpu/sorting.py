"""The TIR of the `sort` template: the parts of rows are sorted, and then merged in pairs."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator

from jtvm.ir.integers import ceil_div
from jtvm.ir.kernel import Kernel, Operand
from jtvm.ir.sizes import largest, smallest
from jtvm.schedules.along import key_bits_of, key_type, order_of, row_loop
from jtvm.schedules.cpu.point import Point
from jtvm.schedules.cpu.program import Frame, Program
from jtvm.schedules.cpu.radix import PADDING, Sink, sort_by_comparing, sort_by_digits
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.estimates import cost_per_point
from jtvm.schedules.sort_keys import Items, Merge, Runs, key_of
from jtvm.schedules.template import Config
from jtvm.schedules.tir import Integer, PrimExpr, cast, int64, lesser, load, quotient, tirx

_CYCLES_PER_KEY_BYTE = 6
_CYCLES_PER_MERGE = 10


def emit(program: Program, kernel: Kernel, config: Config, target: CpuTarget) -> None:
    sort = _Sort(program, kernel, config)
    sort.sort_parts()
    for level in range(sort.levels):
        sort.merge(level)


class _Sort:
    """Each task of each phase makes one part of one row. Parts wait in two arrays, by turns."""

    def __init__(self, program: Program, kernel: Kernel, config: Config) -> None:
        self.program, self.config, self.parts = program, config, config["parts"]
        self.levels = self.parts.bit_length() - 1
        self.rows, self.length = kernel.volume(kernel.kept), kernel.volume(kernel.reduced)
        self.part_length = ceil_div(self.length, self.parts)
        self.types = key_type(kernel), "int32" if largest(self.length) < 2**31 else "int64"
        # A merge looks one key past its runs.
        dtypes, size = self.types * min(self.levels, 2), self.rows * self.length + 1
        self.waiting = [program.temporary(dtype, size) for dtype in dtypes]
        self.kernel = dataclasses.replace(
            kernel, operands=(*kernel.operands, *map(Operand, dtypes))
        )

    def _phase(self, cycles: int) -> contextlib.AbstractContextManager[Frame]:
        work = self.rows * self.length * cycles
        return self.program.phase(self.kernel, self.rows * self.parts, work)

    @contextlib.contextmanager
    def _tasks(self, frame: Frame) -> Iterator[tuple[Point, Integer, Integer]]:
        """A point in the row, where the row starts among those that wait, and the part."""
        outside, kept = Point(frame), list(self.kernel.kept)
        with frame.iterations() as task:
            row, part = frame.builder.digits(task, [frame.size(self.rows), self.parts])
            indices = frame.builder.digits(row, [*map(outside.extent, kept)])
            point = outside.at(dict(zip(kept, indices, strict=True)))
            yield point, frame.builder.let(row * frame.size(self.length)), part

    def _start_of(self, frame: Frame, part: Integer) -> Integer:
        start: Integer = frame.builder.let(
            lesser(part * frame.size(self.part_length), frame.size(self.length))
        )
        return start

    def _waiting(self, frame: Frame, level: int) -> Items:
        return Items(*(frame.buffers[n] for n in self.waiting[level % 2 * 2 :][:2]))

    def _sink(self, point: Point, level: int, row_start: Integer, start: Integer) -> Sink:
        """Where the items of a part go, after so many levels of merging."""
        kernel, builder = self.kernel, point.builder

        def wait(rank: Integer, key: PrimExpr, place: PrimExpr) -> None:
            self._waiting(point.frame, level).put(builder, row_start + start + rank, key, place)

        def finish(rank: Integer, key: PrimExpr, place: PrimExpr) -> None:
            inner = point.at({row_loop(kernel): builder.let(start + rank)})
            inner.known[kernel.stores[0].value] = cast(place, order_of(kernel).dtype)
            inner.write(kernel.stores)

        return finish if level == self.levels else wait

    def sort_parts(self) -> None:
        kernel, compared = self.kernel, self.config["compared"]
        source, key_bits = order_of(kernel).source, key_bits_of(kernel)
        with self._phase(cost_per_point(kernel) + _CYCLES_PER_KEY_BYTE * key_bits // 8) as frame:
            builder = frame.builder
            items, spare = (
                Items(*(frame.scratch(dtype, self.part_length + PADDING) for dtype in self.types))
                for _ in range(2)
            )
            with self._tasks(frame) as (point, row_start, part):
                start = self._start_of(frame, part)
                count = builder.let(self._start_of(frame, part + 1) - start)
                point.hoist([source])
                with builder.loop(0, count) as n:
                    place = builder.let(start + n)
                    element = point.at({row_loop(kernel): place}).value(source)
                    key = key_of(builder, kernel, element)
                    items.put(builder, n, key, cast(int64(place), self.types[1]))
                sink = self._sink(point, 0, row_start, start)
                may_be_short = smallest(self.part_length) <= compared
                may_be_long = largest(self.part_length) > compared
                is_short = tirx.LE(int64(count), int64(compared))
                if may_be_short:
                    with builder.when(not may_be_long or is_short):
                        sort_by_comparing(builder, items, count, sink)
                if may_be_long:
                    with builder.when(not may_be_short or tirx.Not(is_short)):
                        bits = key_bits, self.config["digit_bits"]
                        sort_by_digits(frame, (items, spare), count, bits, sink)

    def merge(self, level: int) -> None:
        """Runs of `2**level` parts become runs of twice that."""
        width = 1 << level
        with self._phase(_CYCLES_PER_MERGE) as frame, self._tasks(frame) as (point, row, part):
            builder, items = frame.builder, self._waiting(frame, level)
            first = builder.let(quotient(part, 2 * width) * (2 * width))
            ends = [self._start_of(frame, first + n * width) for n in range(3)]
            runs = Runs(lambda n: load(items.keys, n), *(builder.let(row + end) for end in ends))
            start = self._start_of(frame, part)
            merge = Merge(builder, runs, builder.let(start - ends[0]))
            sink = self._sink(point, level + 1, row, start)
            with builder.loop(0, self._start_of(frame, part + 1) - start) as rank:
                key, where = merge.take()
                sink(rank, key, load(items.places, where))
