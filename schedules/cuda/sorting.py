"""The TIR of the `cuda_sort` template."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from jtvm.ir import expr
from jtvm.ir.kernel import Kernel
from jtvm.schedules.along import key_type, order_of
from jtvm.schedules.cuda.along import Tiling
from jtvm.schedules.cuda.builder import Condition, all_hold, index_type, spaced
from jtvm.schedules.cuda.point import Point, write
from jtvm.schedules.cuda.program import Frame, Program
from jtvm.schedules.cuda.spreading import spread
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.numbers import like, number
from jtvm.schedules.sort_keys import Items, Merge, Runs, key_of, last_key, taken_from_first
from jtvm.schedules.template import Config
from jtvm.schedules.tir import Integer, PrimExpr, cast, int64, load, tirx

_ROW, _PLACE = 0, 1


def emit(program: Program, kernel: Kernel, config: Config, target: CudaTarget) -> None:
    """Between launches the runs wait in two arrays, by turns."""
    tiling = Tiling.of(kernel, config)
    types, size = (key_type(kernel), tiling.place_type), tiling.rows * tiling.padded
    waiting = [[program.temporary(x, size) for x in types] for _ in range(min(tiling.levels, 2))]
    extents = [tiling.rows, tiling.length]
    positions = dict(zip((kernel.kept, kernel.reduced), expr.axes_of(extents), strict=True))
    flat = spread(kernel, positions, extents, [_PLACE])
    for level in range(tiling.levels + 1):
        with program.phase(flat, tiling.blocks, tiling.threads) as frame:
            tile = _Tile(frame, tiling)
            arrays = [Items(*(frame.buffers[n] for n in operands)) for operands in waiting]
            if level:
                tile.merge(arrays[(level - 1) % 2], tiling.tile << level - 1)
            else:
                tile.sort()
            tile.store(arrays[level % 2] if level < tiling.levels else None)


class _Tile:
    """A block's items. A thread's own are neighbours, but global memory is read and written
    across the threads, so the two meet in shared memory.
    """

    def __init__(self, frame: Frame, tiling: Tiling) -> None:
        self._frame, self._builder, self._tiling = frame, frame.builder, tiling
        builder, types = frame.builder, (key_type(frame.kernel), tiling.place_type)
        self._shared = Items(*(builder.shared(dtype, tiling.shared_items) for dtype in types))
        self._own = Items(*(builder.local(dtype, tiling.items) for dtype in types))
        self._own_slot = builder.let(frame.thread * tiling.items)
        # A merge adds two positions, and a run's end may lie past the row's before it is cut.
        self._index_type = index_type(2 * tiling.blocks * tiling.tile)
        # Where the tile starts among the padded rows.
        self._start = builder.let(cast(frame.block, self._index_type) * tiling.tile)

    @contextlib.contextmanager
    def _slots_across(self) -> Iterator[PrimExpr]:
        with self._builder.each(self._tiling.items) as n:
            yield self._builder.let(self._frame.thread + n * self._tiling.threads)

    def _point_at(self, slot: PrimExpr) -> tuple[Point, Integer, Condition]:
        """The nearest point of the kernel, the slot's place in its row, and whether it is real."""
        builder, t = self._builder, self._tiling
        row, place = builder.split(self._start + slot, t.padded)
        row, has_row = builder.clamped(row, t.rows, t.blocks * t.tile // t.padded)
        inside, is_inside = builder.clamped(place, t.length, t.padded)
        point = Point(self._frame, {_ROW: row, _PLACE: inside}, {})
        return point, place, all_hold([has_row, is_inside])

    def sort(self) -> None:
        builder, kernel, t = self._builder, self._frame.kernel, self._tiling
        with self._slots_across() as slot:
            point, place, is_real = self._point_at(slot)
            key = key_of(builder, kernel, point.value(order_of(kernel).source))
            if is_real is not True:
                key = tirx.Select(is_real, key, last_key(builder, kernel))
            self._shared.put(builder, spaced(slot), key, cast(int64(place), t.place_type))
        builder.barrier()
        with builder.each(t.items) as n:
            self._own.put(builder, n, *self._shared.at(spaced(self._own_slot + n)))
        self._sort_own()
        if rounds := (t.run // t.items).bit_length() - 1:
            with builder.count(rounds) as doubled:
                self._share_own()
                shift = number(doubled, "int32") if isinstance(doubled, int) else doubled
                width = builder.let(tirx.LShift(number(t.items, "int32"), shift))
                skipped = builder.let(tirx.BitwiseAnd(self._own_slot, width * 2 - 1))
                start = builder.let(self._own_slot - skipped)
                self._merge_shared(start, start + width, start + width * 2, skipped)

    def _sort_own(self) -> None:
        """Neighbours change places only if they are out of order, which keeps the sort stable."""
        builder, own, pairs = self._builder, self._own, self._tiling.items // 2
        if not pairs:
            return
        with builder.each(pairs):
            for first in range(min(pairs, 2)):
                with builder.each(pairs - first) as pair:
                    places = pair * 2 + first, pair * 2 + first + 1
                    both = [[builder.let(x) for x in own.at(n)] for n in places]
                    swaps = builder.let(tirx.GT(both[0][0], both[1][0]))
                    for n, kept, other in zip(places, both, both[::-1], strict=True):
                        own.put(builder, n, *map(tirx.Select, (swaps, swaps), other, kept))

    def _share_own(self) -> None:
        builder = self._builder
        builder.barrier()
        with builder.each(self._tiling.items) as n:
            self._shared.put(builder, spaced(self._own_slot + n), *self._own.at(n))
        builder.barrier()

    def _merge_shared(
        self, start: PrimExpr, middle: PrimExpr, stop: PrimExpr, skipped: PrimExpr
    ) -> None:
        """The thread's own items become those behind the first `skipped` of the merge."""
        builder, shared = self._builder, self._shared
        runs = Runs(lambda slot: load(shared.keys, spaced(slot)), start, middle, stop)
        merge = Merge(builder, runs, skipped)
        with builder.each(self._tiling.items) as n:
            key, slot = merge.take()
            self._own.put(builder, n, key, load(shared.places, spaced(slot)))

    def merge(self, source: Items, width: int) -> None:
        """The tile's share of the merge of two runs of `width`, or of what the row has of them."""
        builder, t, thread = self._builder, self._tiling, self._frame.thread
        _, place = builder.split(self._start, t.padded)
        _, skipped = builder.split(place, 2 * width)
        start = builder.let(self._start - skipped)
        left = builder.let(t.padded - (place - skipped))
        ends = (builder.let(start + tirx.Min(left, like(n * width, left))) for n in (1, 2))
        runs = Runs(lambda n: load(source.keys, n), start, *ends)
        # How many of the first run's items go before the tile, and before the next.
        taken = builder.shared(self._index_type, 2)
        with builder.when(thread < 2):
            count = builder.let(skipped + thread * t.tile)
            builder.store(taken, thread, taken_from_first(builder, runs, count))
        builder.barrier()
        middle = builder.let(cast(load(taken, 1) - load(taken, 0), "int32"))
        first = builder.let(start + load(taken, 0))
        second = builder.let(runs.middle + (skipped - load(taken, 0)) - middle)
        with self._slots_across() as slot:
            where = builder.let(tirx.Select(slot < middle, first, second) + slot)
            self._shared.put(builder, spaced(slot), *source.at(where))
        builder.barrier()
        self._merge_shared(like(0, middle), middle, like(t.tile, middle), self._own_slot)

    def store(self, goal: Items | None) -> None:
        """For the next launch, or else as the kernel's result."""
        builder, kernel = self._builder, self._frame.kernel
        self._share_own()
        with self._slots_across() as slot:
            key, place = self._shared.at(spaced(slot))
            if goal:
                goal.put(builder, self._start + slot, key, place)
                return
            (store,), (point, _, is_real) = kernel.stores, self._point_at(slot)
            with builder.when(is_real):
                index = cast(place, order_of(kernel).dtype)
                write(self._frame, store, point.index(store.offset), index)
