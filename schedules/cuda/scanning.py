"""The TIR of the `cuda_scan` template."""

from __future__ import annotations

import math
from collections.abc import Callable

from jtvm.ir import expr
from jtvm.ir.dtypes import ITEMSIZE, identity_of, register_type
from jtvm.ir.kernel import Kernel, Load, Prefix, Store
from jtvm.schedules import scalar
from jtvm.schedules.along import part_totals, prefix_of, row_loop
from jtvm.schedules.cuda.along import Turns
from jtvm.schedules.cuda.builder import Array, all_hold, index_type, spaced
from jtvm.schedules.cuda.point import Known, Lanes, Point
from jtvm.schedules.cuda.program import Frame, Program
from jtvm.schedules.cuda.spreading import LANE, in_lanes, spread, widest_lanes
from jtvm.schedules.cuda.target import SHARED_BYTES, WARP, CudaTarget
from jtvm.schedules.cuda.templates import emit_generated
from jtvm.schedules.cuda.totals import Totals
from jtvm.schedules.numbers import like, number
from jtvm.schedules.template import Config
from jtvm.schedules.tir import Integer, PrimExpr, cast, int64, load, tirx

_ROW, _VECTOR = 1, 2
# A float32 total that is carried through more turns than this is kept in float64, lest it drift.
_MOST_NARROW_TURNS = 32

_Slots = Callable[[Integer], Integer]


def emit(program: Program, kernel: Kernel, config: Config, target: CudaTarget) -> None:
    turns = Turns.of(kernel, config)
    g = turns.geometry
    starts = _emit_starts(program, kernel, turns, target) if g.parts > 1 else None
    is_forward = kernel.stores[0].offset.stride(row_loop(kernel)) == 1
    lanes = math.gcd(turns.items, widest_lanes(kernel), g.length if is_forward else 1)
    is_staged = _needs_staging(kernel, turns, lanes)
    lanes = 1 if g.columns or is_staged else lanes
    vectors = g.length // lanes
    positions = {
        kernel.kept: expr.axis(_ROW, g.rows),
        kernel.reduced: in_lanes(_VECTOR, vectors, lanes),
    }
    threaded = spread(kernel, positions, [lanes, g.rows, vectors], [LANE, _VECTOR])
    with program.phase(threaded, g.kept_blocks * g.parts, g.threads) as frame:
        _Scan(frame, turns, lanes, is_staged).emit(starts)


def _needs_staging(kernel: Kernel, turns: Turns, lanes: int) -> bool:
    """Items that are not one or two vectors go through shared memory, if they fit beside the
    threads' totals. Each of a warp's accesses to global memory then still takes whole lines.
    """
    g, itemsize = turns.geometry, ITEMSIZE[register_type(prefix_of(kernel).dtype)]
    is_scattered = not g.columns and g.row_threads > 1 and turns.items > 2 * lanes
    return is_scattered and (_staged_items(turns) + WARP) * itemsize <= SHARED_BYTES


def _staged_items(turns: Turns) -> int:
    return turns.geometry.threads * turns.items * (WARP + 1) // WARP


def _emit_starts(program: Program, kernel: Kernel, turns: Turns, target: CudaTarget) -> int:
    """Gives the operand that has, part after part, each row's total up to the end of the part."""
    prefix, rows, count = prefix_of(kernel), turns.geometry.rows, turns.geometry.parts - 1
    dtype = register_type(prefix.dtype)
    totals, starts = (program.temporary(dtype, count * rows) for _ in range(2))
    whole = program.widened(kernel)
    emit_generated(program, part_totals(whole, count, turns.part_length, totals), target)
    part, row = expr.axes_of((count, rows))
    offset = part * rows + row
    values = Load(dtype, totals, offset), Prefix(dtype, prefix.combine, 0, part)
    extents = expr.const(count), expr.const(rows)
    scan = Kernel(extents, (0,), whole.operands, values, (Store(starts, 1, offset),))
    emit_generated(program, scan, target)
    return starts


class _Scan:
    """One thread's share. What it reads past a row's end bears only on what it does not store."""

    def __init__(self, frame: Frame, turns: Turns, lanes: int, is_staged: bool) -> None:
        self._frame, self._builder, self._turns, self._lanes = frame, frame.builder, turns, lanes
        self._g = g = turns.geometry
        self._prefix = prefix_of(frame.kernel)
        self._dtype = register_type(self._prefix.dtype)
        self._thread = Totals(frame, g)
        self._stage = None
        if is_staged:
            self._stage = Array(frame.builder, self._dtype, _staged_items(turns), is_shared=True)
        self._part, block = self._builder.split(frame.block, g.kept_blocks)
        self._row, self._is_real = self._builder.clamped(
            block * g.kept_threads + self._thread.kept_thread,
            g.rows,
            g.kept_blocks * g.kept_threads,
        )

    def _nothing(self, dtype: str) -> Array:
        total = Array(self._builder, dtype, 1)
        total[0] = scalar.literal(identity_of(self._prefix.combine, dtype), dtype)
        return total

    def _combined(self, earlier: PrimExpr, later: PrimExpr) -> PrimExpr:
        let = self._builder.let
        return scalar.apply(self._prefix.combine, [let(earlier), let(later)], self._dtype, let)

    def emit(self, starts: int | None) -> None:
        builder, prefix, count = self._builder, self._prefix, self._turns.items
        may_drift = (self._dtype, prefix.combine) == ("float32", "add")
        is_wide = may_drift and self._turns.count > _MOST_NARROW_TURNS
        carried = self._nothing("float64" if is_wide else self._dtype)
        if starts is not None:
            with builder.when(self._part > 0):
                stored = load(
                    self._frame.buffers[starts], (self._part - 1) * self._g.rows + self._row
                )
                carried[0] = cast(scalar.from_memory(stored, self._dtype), carried.dtype)
        with builder.count(self._turns.count) as turn:
            items = Array(builder, self._dtype, count)
            self._each_vector(turn, items, is_storing=False)
            self._restage(items, self._slot_across, self._own_slot)
            if count > 1:
                with builder.each(count - 1) as n:
                    items[n + 1] = self._combined(items[n], items[n + 1])
            before, total = self._across_threads(items[count - 1])
            start = builder.let(self._combined(cast(carried[0], self._dtype), before[0]))
            with builder.each(count) as n:
                result = builder.let(self._combined(start, items[n]))
                items[n] = scalar.convert(result, prefix.dtype, builder.let)
            self._restage(items, self._own_slot, self._slot_across)
            self._each_vector(turn, items, is_storing=True)
            carried.combine(0, prefix.combine, cast(total[0], carried.dtype))

    def _own_slot(self, n: Integer) -> Integer:
        """Where the thread's item or vector `n` lies among those of its row's turn."""
        return self._thread.row_thread * (self._turns.items // self._lanes) + n

    def _slot_across(self, n: Integer) -> Integer:
        return self._thread.row_thread + n * self._g.row_threads

    def _restage(self, items: Array, old_slot: _Slots, new_slot: _Slots) -> None:
        """One barrier is enough: a thread writes only the slots that it was the last to read."""
        if self._stage is None:
            return
        builder, count = self._builder, self._turns.items
        first = self._thread.kept_thread * (self._g.row_threads * count)
        with builder.each(count) as n:
            self._stage[spaced(builder.let(first + old_slot(n)))] = items[n]
        builder.barrier()
        with builder.each(count) as n:
            items[n] = self._stage[spaced(builder.let(first + new_slot(n)))]

    def _each_vector(self, turn: Integer, items: Array, is_storing: bool) -> None:
        """Computes the thread's items of a turn, or stores them."""
        g, lanes, stores = self._g, self._lanes, self._frame.kernel.stores
        reach, steps = g.parts * self._turns.part_length // lanes, self._turns.items // lanes
        whole_turns = cast(int64(self._part), index_type(reach)) * self._turns.count + turn
        slot = self._slot_across if self._stage else self._own_slot
        with self._builder.each(steps) as step:
            vector, is_inside = self._builder.clamped(
                whole_turns * (g.row_threads * steps) + slot(step),
                g.length // lanes,
                reach,
            )

            def compute(point: Point, lane: Integer) -> None:
                items[step * lanes + lane] = point.value(self._prefix.source)

            def result(lane: Integer) -> Known:
                return {stores[0].value: items[step * lanes + lane]}

            indices = {_ROW: self._row, _VECTOR: vector}
            if is_storing:
                is_real = all_hold([self._is_real, is_inside])
                Lanes(self._frame, indices, lanes, result, is_real).run(stores)
            else:
                Lanes(self._frame, indices, lanes).run(roots=[self._prefix.source], use=compute)

    def _across_threads(self, own: PrimExpr) -> tuple[Array, Array]:
        """The total of the row's threads before this one, and that of them all."""
        builder, g, thread = self._builder, self._g, self._frame.thread
        before, total = self._nothing(self._dtype), Array(builder, self._dtype, 1)
        total[0] = own

        def take(other: PrimExpr, is_earlier: PrimExpr) -> None:
            before[0] = tirx.Select(is_earlier, self._combined(other, before[0]), before[0])
            total.combine(0, self._prefix.combine, other)

        for distance in g.distances:
            bit = tirx.BitwiseAnd(thread, like(distance, thread))
            take(total.shuffled(0, distance), tirx.NE(bit, like(0, bit)))
        if g.groups > 1:
            shared, column = (
                Array(builder, self._dtype, g.shared_totals, True),
                self._thread.kept_thread,
            )
            own_group, member = builder.split(self._thread.row_thread, g.row_threads // g.groups)
            with builder.when(isinstance(member, int) or tirx.EQ(member, number(0, "int32"))):
                shared[own_group * g.kept_threads + column] = total[0]
            builder.barrier()
            total[0] = self._nothing(self._dtype)[0]
            with builder.each(g.groups) as group:
                take(builder.let(shared[group * g.kept_threads + column]), group < own_group)
            if self._turns.count > 1:
                builder.barrier()
        return before, total
