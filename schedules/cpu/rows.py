"""The TIR of the `rows` template: maps, scatters and reductions."""

from __future__ import annotations

from collections.abc import Mapping

from jtvm.ir import expr
from jtvm.ir.costs import EXPENSIVE, cost_of
from jtvm.ir.dtypes import register_type
from jtvm.ir.expr import Expr
from jtvm.ir.integers import ceil_div
from jtvm.ir.kernel import Apply, Fold, Kernel, Store, needed_by, sources_of_all
from jtvm.ir.sizes import largest, typical
from jtvm.schedules import scalar
from jtvm.schedules.cpu.point import Point, vector_widths
from jtvm.schedules.cpu.program import Frame, Program
from jtvm.schedules.cpu.rows_template import VECTOR_BLOCK, Rows
from jtvm.schedules.cpu.sized import default_config
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.cpu.totals import Totals, total_type, widest_type
from jtvm.schedules.estimates import cost_per_vector, estimated_volume, exact_volume
from jtvm.schedules.loops import in_parts, inner_stores
from jtvm.schedules.template import Config
from jtvm.schedules.tir import Integer, Span, TirBuffer, lesser, load, quotient

# The fewest points that one task should have.
_SMALLEST_TASK = 256
_LONGEST_STASHED_ROW = 1 << 14


def emit(program: Program, kernel: Kernel, config: Config, target: CpuTarget) -> None:
    if config["parts"] == 1:
        _Nest(kernel, config, target).emit(program)
        return
    first, second = in_parts(kernel, config["parts"], widest_type, program.temporary)
    _Nest(first, config, target).emit(program)
    emit_whole(program, second, target)


def emit_whole(program: Program, kernel: Kernel, target: CpuTarget) -> None:
    """One phase, with the default config."""
    _Nest(kernel, {**default_config(Rows(), kernel, target), "parts": 1}, target).emit(program)


def _rounded_up_quotient(x: Expr, divisor: int) -> Expr:
    return (x + (divisor - 1)) // divisor


def _contiguous_kept_loop(kernel: Kernel) -> int:
    """A scatter without vectors still takes a block of such a loop at a time, for whole lines."""
    offsets = [access.offset for access in kernel.accesses()]
    return next(
        (
            n
            for n in kernel.kept
            if any(
                kernel.stride(x, n) == 1 for x in offsets if not x.axes.isdisjoint(kernel.reduced)
            )
        ),
        -1,
    )


class _Nest:
    """The loops of one phase. Threads share the outer kept loops and blocks of the vector loop."""

    def __init__(self, kernel: Kernel, config: Config, target: CpuTarget) -> None:
        self.kernel = kernel
        self.axis = config["vector_axis"]
        self.lanes = config["lanes"] if self.axis >= 0 else 1
        if self.axis < 0 and kernel.is_scatter and kernel.reduced:
            self.axis = _contiguous_kept_loop(kernel)
        self.parts = config["parts"]
        self.stream = bool(config["stream"]) and self.axis in kernel.kept
        self.inner_stores = inner_stores(kernel)
        self.outer_stores = [store for store in kernel.stores if store not in self.inner_stores]
        self.reduced = [n for n in kernel.reduced if n != self.axis]
        self.reduced += [self.axis] if self.axis in kernel.reduced else []
        self.part_axis = len(kernel.extents) - 1 if self.parts > 1 else None
        self.block = self._block(target.threads)
        self.shared, self.serial = self._divide_kept_loops()
        self.stash: dict[int, TirBuffer] = {}
        self.streamed: dict[int, Totals] = {}

    def _block(self, threads: int) -> int:
        """A block of a scatter or of a long column is much work, so those are narrower."""
        column = max(estimated_volume(self.kernel, self.kernel.reduced) // self.parts, 1)
        if self.stream:
            return VECTOR_BLOCK
        narrowest = 0
        if self.kernel.is_scatter:
            has_enough = estimated_volume(self.kernel, self.kernel.kept) >= 64 * threads
            narrowest = 64 if has_enough else 16
        return max(self.lanes, narrowest, 1 << (VECTOR_BLOCK // column).bit_length())

    def _divide_kept_loops(self) -> tuple[list[int], list[int]]:
        kernel = self.kernel
        shared = [n for n in kernel.kept if n != self.axis]
        inside = {*kernel.reduced, *([self.axis] if self.axis >= 0 else [])}
        if self.part_axis is not None:
            return [self.part_axis, *shared[:-1]], []
        serial: list[int] = []
        while len(shared) > 1 and estimated_volume(kernel, inside) < _SMALLEST_TASK:
            serial.insert(0, shared.pop())
            inside.add(serial[0])
        return shared, serial

    def emit(self, program: Program) -> None:
        kernel = self.kernel
        blocks = expr.const(1)
        if self.axis in kernel.kept:
            blocks = _rounded_up_quotient(kernel.extents[self.axis], self.block)
        points = exact_volume(
            kernel, (n for n in range(len(kernel.extents)) if n != self.part_axis)
        )
        at_once = min(self.lanes, 8)
        work = _rounded_up_quotient(points * cost_per_vector(kernel, at_once), at_once)
        with program.phase(kernel, exact_volume(kernel, self.shared) * blocks, work) as frame:
            self._claim_scratch(frame)
            outside, builder = Point(frame), frame.builder
            outside.hoist(
                n
                for n, axes in enumerate(kernel.value_axes)
                if not axes and not kernel.value_passes[n]
            )
            block_count = (
                frame.size(blocks.const) if blocks.is_const else builder.let(outside.index(blocks))
            )
            with frame.iterations() as task:
                extents = [*map(outside.extent, self.shared), block_count]
                *indices, block = builder.digits(task, extents)
                point = outside.at(dict(zip(self.shared, indices, strict=True)))
                spans = self._part_span(point)
                if not (blocks.is_const and blocks.const == 1):
                    spans[self.axis] = self._span(point, self.axis, block, self.block)
                point.nest(self.serial, lambda inner: self._task(inner, spans))

    @staticmethod
    def _span(point: Point, axis: int, number: Integer, length: int) -> Span:
        let, extent = point.builder.let, point.extent(axis)
        return let(number * length), let(lesser((number + 1) * length, extent))

    def _part_span(self, point: Point) -> dict[int, Span]:
        """Parts cut the outermost reduced loop that is long enough, or else the longest."""
        if self.part_axis is None:
            return {}
        extents = {n: self.kernel.volume([n]) for n in self.reduced}
        axis = max(extents, key=lambda n: min(typical(extents[n]), self.parts))
        step = self.lanes if axis == self.axis else 1
        steps, extent = point.frame.size(ceil_div(extents[axis], step)), point.extent(axis)
        part = point.indices[self.part_axis]
        start, stop = (quotient((part + n) * steps, self.parts) * step for n in (0, 1))
        return {axis: (point.builder.let(start), point.builder.let(lesser(stop, extent)))}

    def _widest(self) -> int:
        return vector_widths(self.lanes, self.kernel.volume([self.axis]))[0]

    def _terms_per_total(self) -> int:
        across = self._widest() if self.axis in self.reduced else 1
        terms: int = largest(self.kernel.volume(self.reduced))
        return terms // across // self.parts

    def _fold(self, n: int) -> tuple[Fold, str]:
        """A fold, and the type of its totals. Those of a part need be no wider than its terms."""
        fold = self.kernel.values[n]
        assert isinstance(fold, Fold)
        term = self.kernel.values[fold.source].dtype
        return fold, total_type(Fold(term, fold.combine, n), self._terms_per_total())

    def _claim_scratch(self, frame: Frame) -> None:
        kernel = self.kernel
        if self.stream:
            for n in kernel.folds:
                fold, dtype = self._fold(n)
                array = frame.scratch(scalar.memory_type(dtype), VECTOR_BLOCK)
                self.streamed[n] = Totals(frame.builder, fold, dtype, array)
        row = largest(kernel.volume(self.reduced))
        if self.axis in self.reduced and row <= _LONGEST_STASHED_ROW:
            for n in self._worth_stashing():
                self.stash[n] = frame.scratch(register_type(kernel.values[n].dtype), row)

    def _pass(self, number: int) -> tuple[list[int], list[Store]]:
        """The folds and the stores of one pass over the reduced loops."""
        passes = self.kernel.value_passes
        folds = [n for n in self.kernel.folds if passes[n] == number + 1]
        return folds, [store for store in self.inner_stores if passes[store.value] == number]

    def _roots(self, number: int) -> list[int]:
        folds, stores = self._pass(number)
        return sources_of_all([*(self.kernel.values[n] for n in folds), *stores])

    def _worth_stashing(self) -> list[int]:
        """The costly values that several passes need: softmax computes each exponential once."""
        kernel, seen, again = self.kernel, set[int](), set[int]()
        for number in range(max(kernel.value_passes) + 1):
            needed = set(needed_by(kernel.values, self._roots(number), through_folds=False))
            again |= needed & seen
            seen |= needed
        return [
            n
            for n in sorted(again)
            if isinstance(value := kernel.values[n], Apply)
            and cost_of(value.op) >= EXPENSIVE
            and kernel.value_axes[n] >= set(self.reduced)
        ]

    def _task(self, point: Point, spans: Mapping[int, Span]) -> None:
        kernel = self.kernel
        vector = (self.axis, self.lanes)
        across = [self.axis] if self.axis in kernel.kept else []
        if not kernel.folds:
            roots = sources_of_all(kernel.stores)
            loops = [*kernel.reduced, *across]
            point.nest(loops, lambda inner: inner.write(kernel.stores), roots, spans, vector)
        elif self.stream:
            self._stream(point, spans)
        else:
            point.nest(across, lambda inner: self._reduce(inner, spans), (), spans, vector)

    def _reduce(self, point: Point, spans: Mapping[int, Span]) -> None:
        """All the passes for one row, or for a vector of rows, with totals in registers."""
        stashed: list[int] = []
        for number in range(max(self.kernel.value_passes) + 1):
            if self._roots(number):
                self._one_pass(point, spans, number, stashed)
        point.write(self.outer_stores)

    def _one_pass(
        self, point: Point, spans: Mapping[int, Span], number: int, stashed: list[int]
    ) -> None:
        builder, roots = point.builder, self._roots(number)
        folds, stores = self._pass(number)
        in_row = self.axis in self.reduced
        lanes = self._widest() if in_row else point.lanes
        totals = {n: Totals.in_registers(builder, *self._fold(n), lanes) for n in folds}
        needed = needed_by(self.kernel.values, roots, through_folds=False)
        to_stash = [n for n in self.stash if n in needed and n not in stashed]

        def body(inner: Point) -> None:
            for n in stashed:
                inner.known[n] = builder.let(
                    load(self.stash[n], inner.position(self.reduced)), inner.lanes
                )
            for n in to_stash:
                builder.store(
                    self.stash[n], inner.position(self.reduced), inner.value(n), inner.lanes
                )
            for total in totals.values():
                total.take(inner)
            inner.write(stores)

        point.nest(self.reduced, body, roots, spans, (self.axis, self.lanes))
        stashed += to_stash
        for n, total in totals.items():
            if in_row:
                total.join_lanes(lanes)
            point.known[n] = total.result(0, point.lanes)

    def _stream(self, point: Point, spans: Mapping[int, Span]) -> None:
        """One pass for a block of columns, row after row, with totals in an array."""
        axis, vector, totals = self.axis, (self.axis, self.lanes), self.streamed
        start = spans[axis][0] if axis in spans else 0

        def reset(inner: Point) -> None:
            for total in totals.values():
                total.reset(inner.indices[axis] - start, inner.lanes)

        def take(inner: Point) -> None:
            for total in totals.values():
                total.take(inner, inner.indices[axis] - start)
            inner.write(self.inner_stores)

        def finish(inner: Point) -> None:
            for n, total in totals.items():
                inner.known[n] = total.result(inner.indices[axis] - start, inner.lanes)
            inner.write(self.outer_stores)

        point.nest([axis], reset, (), spans, vector)
        point.nest([*self.reduced, axis], take, self._roots(0), spans, vector)
        point.nest([axis], finish, (), spans, vector)
