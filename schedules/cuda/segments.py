"""A scatter without atomics: its values are sorted by their element, and combined in that order.

The values of one element form a *segment*. Its first thread combines them as far as the end of its
*chunk*, and then the totals that other threads have found for the chunks that follow.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

from jtvm.ir import expr
from jtvm.ir.dtypes import identity_of, register_type
from jtvm.ir.integers import ceil_div
from jtvm.ir.kernel import Kernel, Load, Order, Position, Store
from jtvm.schedules import scalar
from jtvm.schedules.cuda.builder import Array, index_type
from jtvm.schedules.cuda.collisions import appended, column_loops, key_of, on_loops
from jtvm.schedules.cuda.point import Point, write
from jtvm.schedules.cuda.program import Frame, Program
from jtvm.schedules.cuda.spreading import spread
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.cuda.templates import emit_generated
from jtvm.schedules.tir import Integer, PrimExpr, cast, int64, load, tirx

# Each row, a point of the kept loops that are no columns, is sorted by itself.
_ROW, _PLACE, _COLUMN = range(3)
# The key of a value that the guard drops.
_DROPPED = -1
_SHORTEST_CHUNK = 16


class _Tables(NamedTuple):
    """The temporaries: the sorted keys, where each came from, and the chunks' totals."""

    keys: int
    order: int
    totals: int
    chunk: int


def emit_sorted(program: Program, kernel: Kernel, threads: int, target: CudaTarget) -> None:
    column_group = column_loops(kernel)
    row_group = tuple(n for n in kernel.kept if n not in column_group)
    groups = row_group, kernel.reduced, column_group
    rows, length, columns = extents = list(map(kernel.volume, groups))
    chunk = max(math.isqrt(length) // 2, _SHORTEST_CHUNK)
    chunks = ceil_div(length, chunk)
    dtype = register_type(kernel.operands[kernel.stores[0].operand].dtype)
    keys, order = _emit_sort(program, kernel, row_group, target)
    tables = _Tables(keys, order, program.temporary(dtype, chunks * rows * columns), chunk)
    flat = spread(kernel, dict(zip(groups, expr.axes_of(extents), strict=True)), extents)
    for places, step, work in ((chunks, chunk, _Walk.note_chunk), (length, 1, _Walk.finish)):
        count = rows * places * columns
        with program.phase(flat, ceil_div(count, threads), threads) as frame:
            builder, position = frame.builder, frame.position()
            with builder.when(position < count):
                rest, column = builder.split(position, columns)
                row, place = builder.split(rest, places)
                work(_Walk(frame, tables, row, place * step, column))


def _emit_sort(
    program: Program, kernel: Kernel, row_group: tuple[int, ...], target: CudaTarget
) -> tuple[int, int]:
    (store,), loops, values = kernel.stores, [*row_group, *kernel.reduced], list(kernel.values)
    size, count = kernel.operands[store.operand].size, kernel.volume(loops)
    key_type, place_type = index_type(size) if size else "int64", index_type(count)
    unsorted, keys, order = (program.temporary(x, count) for x in (key_type, key_type, place_type))
    key = Position(key_type, expr.select(store.guard, key_of(kernel), expr.const(_DROPPED)))
    noted = Store(unsorted, appended(values, key), expr.position_among(loops, kernel.lengths))
    emit_generated(program, on_loops(kernel, loops, values, [noted]), target)

    extents = kernel.volume(row_group), kernel.volume(kernel.reduced)
    row, place = expr.axes_of(extents)
    start = row * extents[_PLACE]
    sorting = Kernel(
        tuple(map(expr.const, extents)),
        (_PLACE,),
        kernel.operands,
        (Load(key_type, unsorted, start + place), Order(place_type, False, 0, place)),
        (Store(order, 1, start + place),),
        kernel.arguments,
    )
    emit_generated(program, sorting, target)
    loads = (
        Load(place_type, order, start + place),
        Load(key_type, unsorted, start + expr.value_of(0)),
    )
    gathering = dataclasses.replace(
        sorting, reduced=(), values=loads, stores=(Store(keys, 1, start + place),)
    )
    emit_generated(program, gathering, target)
    return keys, order


class _Walk:
    """One thread, which goes along one column of its row from the sorted place `start`."""

    def __init__(
        self, frame: Frame, tables: _Tables, row: Integer, start: Integer, column: Integer
    ) -> None:
        self._frame, self._builder, self._tables = frame, frame.builder, tables
        self._rows, self._length, self._columns = frame.kernel.lengths
        self._index_type = index_type(2 * self._rows * self._length * self._columns + tables.chunk)
        self._row, self._start, self._column = (
            self._builder.let(cast(int64(x), self._index_type)) for x in (row, start, column)
        )
        (self._store,) = frame.kernel.stores
        self._total = Array(self._builder, frame.kernel.operands[tables.totals].dtype, 1)
        self._key = self._builder.let(self._read(tables.keys, self._start))
        before = self._read(tables.keys, tirx.max(self._start - 1, 0))
        self._is_continued = tirx.And(self._start > 0, tirx.EQ(before, self._key))

    def _read(self, table: int, place: PrimExpr) -> PrimExpr:
        return load(self._frame.buffers[table], self._row * self._length + place)

    def _point(self, place: PrimExpr) -> Point:
        origin = self._builder.let(self._read(self._tables.order, place))
        return Point(self._frame, {_ROW: self._row, _PLACE: origin, _COLUMN: self._column}, {})

    def _total_of(self, place: PrimExpr) -> PrimExpr:
        chunk, _ = self._builder.split(place, self._tables.chunk)
        return (chunk * self._rows + self._row) * self._columns + self._column

    @contextlib.contextmanager
    def _in_segment(self, first: PrimExpr, stop: Integer, step: int) -> Iterator[PrimExpr]:
        cursor = self._builder.local(self._index_type)
        self._builder.store(cursor, 0, first)
        place = load(cursor, 0)
        key = self._read(self._tables.keys, tirx.min(place, self._length - 1))
        with self._builder.repeat_while(tirx.And(place < stop, tirx.EQ(key, self._key))):
            yield place
            self._builder.store(cursor, 0, place + step)

    def _combine_to_the_chunks_end(self) -> PrimExpr:
        combine, dtype, chunk = str(self._store.combine), self._total.dtype, self._tables.chunk
        number, _ = self._builder.split(self._start, chunk)
        end = self._builder.let(tirx.min((number + 1) * chunk, self._length))
        self._total[0] = scalar.literal(identity_of(combine, dtype), dtype)
        with self._in_segment(self._start, end, 1) as place:
            self._total.combine(0, combine, self._point(place).value(self._store.value))
        return end

    def note_chunk(self) -> None:
        with self._builder.when(tirx.And(self._is_continued, self._key > _DROPPED)):
            self._combine_to_the_chunks_end()
            totals = self._frame.buffers[self._tables.totals]
            self._builder.store(totals, self._total_of(self._start), load(self._total.buffer, 0))

    def finish(self) -> None:
        builder, store, totals = self._builder, self._store, self._tables.totals
        with builder.when(tirx.And(tirx.Not(self._is_continued), self._key > _DROPPED)):
            end = self._combine_to_the_chunks_end()
            with self._in_segment(end, self._length, self._tables.chunk) as place:
                total = load(self._frame.buffers[totals], self._total_of(place))
                self._total.combine(
                    0, str(store.combine), scalar.from_memory(total, self._total.dtype)
                )
            write(self._frame, store, self._point(self._start).index(store.offset), self._total[0])
