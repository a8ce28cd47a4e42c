"""The TIR of the `cuda_reduction` template."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from jtvm.ir import expr
from jtvm.ir.dtypes import identity_of, register_type
from jtvm.ir.integers import ceil_div
from jtvm.ir.kernel import Fold, Kernel, Load, Store, count_passes, sources_of_all
from jtvm.schedules import scalar
from jtvm.schedules.cuda.builder import Array, Condition, all_hold, index_type
from jtvm.schedules.cuda.geometry import MOST_HELD, Geometry, Reduction
from jtvm.schedules.cuda.passes import by_passes
from jtvm.schedules.cuda.point import Known, Lanes, Point
from jtvm.schedules.cuda.prefetching import Prefetch
from jtvm.schedules.cuda.program import Frame, Program
from jtvm.schedules.cuda.reduction_template import REDUCTIONS, quickest
from jtvm.schedules.cuda.spreading import LANE, in_lanes, needed_until, spread
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.cuda.templates import emit_generated
from jtvm.schedules.cuda.totals import Totals
from jtvm.schedules.loops import in_parts, inner_stores
from jtvm.schedules.template import Config
from jtvm.schedules.tir import Integer, cast, int64, tirx

_ROW, _ELEMENT, _PART = 1, 2, 3
# The registers that a thread may fill with values for later passes.
_MOST_HELD_VALUES = 3 * MOST_HELD
# A thread that adds more float32 numbers than this keeps its total in float64, lest it drift.
_LONGEST_NARROW_SUM = 128
# So many threads of a multiprocessor have 64 registers each.
_TIGHT_THREADS = 1024


def emit(program: Program, kernel: Kernel, config: Config, target: CudaTarget) -> None:
    geometry = Reduction(kernel).geometry(config)
    if geometry.parts == 1:
        _emit_launch(program, kernel, geometry, target)
        return
    for one_pass in map(program.widened, by_passes(kernel, program.temporary)):
        if not one_pass.folds:
            emit_generated(program, one_pass, target)
            continue
        first, second = in_parts(one_pass, geometry.parts, register_type, program.temporary)
        _emit_launch(program, first, geometry, target)
        second = REDUCTIONS.shaped(second)
        emit(program, second, quickest(second, target, (1,)), target)


def _resident(kernel: Kernel, g: Geometry, target: CudaTarget) -> int:
    """A grid that just fills the GPU would run in two waves for a few registers too many."""
    threads = g.kept_blocks * g.parts * g.threads / target.multiprocessors
    large = [
        x for x in kernel.accesses() if not kernel.axes_of(x.offset).isdisjoint(kernel.reduced)
    ]
    is_light = count_passes(kernel.values, inner_stores(kernel)) == 1 and g.lanes * len(large) <= 32
    is_tight = _TIGHT_THREADS * 3 // 4 < threads <= _TIGHT_THREADS
    return _TIGHT_THREADS // g.threads if is_light and is_tight else 1


def _emit_launch(program: Program, kernel: Kernel, g: Geometry, target: CudaTarget) -> None:
    """With parts, the kernel's last loop is over them."""
    rows, length = g.rows // g.kept_lanes, g.length // g.reduced_lanes
    kept = kernel.kept[:-1] if g.parts > 1 else kernel.kept
    positions = {
        kept: in_lanes(_ROW, rows, g.kept_lanes),
        kernel.reduced: in_lanes(_ELEMENT, length, g.reduced_lanes),
    }
    if g.parts > 1:
        positions[kernel.kept[-1:]] = expr.axis(_PART, g.parts)
    reduced = [_ELEMENT] if g.columns else [LANE, _ELEMENT]
    threaded = spread(kernel, positions, [g.lanes, rows, length, g.parts], reduced)
    resident = _resident(kernel, g, target)
    with program.phase(threaded, g.kept_blocks * g.parts, g.threads, resident) as frame:
        _Rows(frame, kernel, g).emit()


class _Rows:
    """One thread's share of its rows. `original` tells which values change along a row."""

    def __init__(self, frame: Frame, original: Kernel, g: Geometry) -> None:
        self._frame, self._builder, self._g = frame, frame.builder, g
        self._values, self._ready = frame.kernel.values, original.value_passes
        self._is_inner = [not axes.isdisjoint(original.reduced) for axes in original.value_axes]
        inner = inner_stores(original)
        pairs = list(zip(frame.kernel.stores, original.stores, strict=True))
        self._inner = [store for store, old in pairs if old in inner]
        self._outer = [store for store, old in pairs if old not in inner]
        self._passes = count_passes(original.values, inner)
        self._totals = Totals(frame, g)
        self._part, block = self._builder.split(frame.block, g.kept_blocks)
        self._row, self._is_real = self._builder.clamped(
            block * g.kept_threads + self._totals.kept_thread,
            g.rows // g.kept_lanes,
            g.kept_blocks * g.kept_threads,
        )
        # The values of the rows, and those of all the thread's elements.
        self._of_rows: dict[int, Array] = {}
        self._held: dict[int, Array] = {}

    def emit(self) -> None:
        g, holding = self._g, self._worth_holding()
        for number in range(1, self._passes + 1):
            self._run_pass(number, holding)
        if not self._outer:
            return
        reads_rows = any(
            isinstance(value, Load) and not is_inner
            for value, is_inner in zip(self._values, self._is_inner, strict=True)
        )
        if reads_rows and self._inner and g.row_threads > 1:
            # A result may lie on top of an operand that the row's other threads have yet to read.
            self._builder.barrier()
        with self._builder.when(all_hold([self._is_real, self._totals.is_first])):
            self._rows().run(self._outer)

    def _rows(self) -> Lanes:
        indices = {_ROW: self._row, _PART: self._part}
        return Lanes(self._frame, indices, self._g.kept_lanes, self._known_of_rows)

    def _known_of_rows(self, lane: Integer) -> Known:
        return {n: array[lane if self._g.columns else 0] for n, array in self._of_rows.items()}

    def _work_of(self, number: int) -> tuple[dict[int, Fold], list[Store], list[int]]:
        """A pass's folds and stores, and the values that they read."""
        folds = {
            n: value
            for n, value in enumerate(self._values)
            if isinstance(value, Fold) and self._ready[n] == number
        }
        stores = [store for store in self._inner if self._ready[store.value] + 1 == number]
        return folds, stores, [*(fold.source for fold in folds.values()), *sources_of_all(stores)]

    def _worth_holding(self) -> set[int]:
        """The values that one pass computes and a later one reads, if registers can keep them."""
        earlier: set[int] = set()
        shared: set[int] = set()
        for number in range(1, self._passes + 1):
            computed, given = needed_until(
                self._values,
                self._work_of(number)[2],
                lambda n: n in earlier or not self._is_inner[n],
            )
            shared |= given & earlier
            earlier.update(computed)
        count = self._g.steps * self._g.lanes
        return (
            shared if 0 < count <= MOST_HELD and count * len(shared) <= _MOST_HELD_VALUES else set()
        )

    def _keep_for_rows(self, numbers: Sequence[int]) -> None:
        width = self._g.kept_lanes
        arrays = {n: Array(self._builder, self._values[n].dtype, width) for n in numbers}

        def keep(point: Point, lane: Integer) -> None:
            for n, array in arrays.items():
                array[lane] = point.value(n)

        self._rows().run(roots=numbers, use=keep)
        self._of_rows |= arrays

    def _run_pass(self, number: int, holding: set[int]) -> None:
        builder, g = self._builder, self._g
        folds, stores, roots = self._work_of(number)
        computed, given = needed_until(
            self._values, roots, lambda n: n in self._held or not self._is_inner[n]
        )
        self._keep_for_rows(sorted(given - self._held.keys() - self._of_rows.keys()))
        to_hold = {
            n: Array(builder, self._values[n].dtype, g.steps * g.lanes)
            for n in sorted(computed & holding)
        }
        totals = {n: self._started(fold.dtype, fold.combine) for n, fold in folds.items()}
        is_long = g.steps * g.reduced_lanes > _LONGEST_NARROW_SUM
        wide = {
            n: self._started("float64", "add")
            for n, fold in folds.items()
            if is_long and (totals[n].dtype, fold.combine) == ("float32", "add")
        }
        unrolled = g.steps if holding else g.unrolled
        turns = ceil_div(g.steps, unrolled)
        if turns:
            with builder.count(turns) as turn:
                ahead = Prefetch(self._frame, computed, unrolled, g.lanes)
                with builder.each(unrolled) as within:
                    ahead.read(within, self._place(turn * unrolled + within, turns * unrolled)[0])
                with builder.each(unrolled) as within:
                    step, read = turn * unrolled + within, partial(ahead.known, within)
                    self._take_step(step, turns * unrolled, read, folds, totals, stores, to_hold)
                for n, total in wide.items():
                    with builder.each(g.kept_lanes) as lane:
                        total.combine(lane, "add", cast(totals[n][lane], "float64"))
                        totals[n][lane] = scalar.literal(0, "float32")
        for n, fold in folds.items():
            if n in wide:
                with builder.each(g.kept_lanes) as lane:
                    totals[n][lane] = cast(wide[n][lane], "float32")
            self._totals.join(totals[n], fold)
        self._of_rows |= totals
        self._held |= to_hold

    def _started(self, dtype: str, combine: str) -> Array:
        total = Array(self._builder, dtype, self._g.kept_lanes)
        with self._builder.each(self._g.kept_lanes) as lane:
            total[lane] = scalar.literal(identity_of(combine, dtype), dtype)
        return total

    def _place(self, step: Integer, steps: int) -> tuple[dict[int, Integer], Condition]:
        """The loops at the thread's step, and whether that lies inside its row."""
        g = self._g
        reach = steps * g.parts * g.row_threads
        first = cast(int64(step), index_type(reach))
        element, is_inside = self._builder.clamped(
            (first * g.parts + self._part) * g.row_threads + self._totals.row_thread,
            g.length // g.reduced_lanes,
            reach,
        )
        return {_ROW: self._row, _ELEMENT: element, _PART: self._part}, is_inside

    def _take_step(
        self,
        step: Integer,
        steps: int,
        prefetched: Callable[[Integer], Known],
        folds: dict[int, Fold],
        totals: dict[int, Array],
        stores: Sequence[Store],
        to_hold: dict[int, Array],
    ) -> None:
        g, (indices, is_inside) = self._g, self._place(step, steps)

        def known(lane: Integer) -> Known:
            held = {n: array[step * g.lanes + lane] for n, array in self._held.items()}
            return {**self._known_of_rows(lane), **held, **prefetched(lane)}

        def use(point: Point, lane: Integer) -> None:
            for n, array in to_hold.items():
                array[step * g.lanes + lane] = point.value(n)
            for n, fold in folds.items():
                term = point.value(fold.source)
                if is_inside is not True:
                    nothing = scalar.literal(identity_of(fold.combine, fold.dtype), fold.dtype)
                    term = tirx.Select(is_inside, term, nothing)
                totals[n].combine(lane if g.columns else 0, fold.combine, term)

        lanes = Lanes(self._frame, indices, g.lanes, known, all_hold([self._is_real, is_inside]))
        lanes.run(stores, [*to_hold, *(fold.source for fold in folds.values())], use)
