"""The TIR of the `windows` template.

For each tile of neighbouring windows, one loop runs over the channels. It has no guards: a pixel
in the padding is read through a pointer to zeros, which is chosen before the loop.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from jtvm.ir import expr
from jtvm.ir.dtypes import ITEMSIZE, register_type
from jtvm.ir.expr import TRUE
from jtvm.ir.integers import ceil_div, power_of_two_within
from jtvm.ir.kernel import Apply, Kernel, Load, Position, Store, needed_by, sources_of_all
from jtvm.schedules.cpu.next_tile import NextTile
from jtvm.schedules.cpu.point import Point
from jtvm.schedules.cpu.program import Frame, Program
from jtvm.schedules.cpu.rows import emit_whole
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.cpu.windows_template import Sliding, sliding_of
from jtvm.schedules.estimates import cost_per_point, exact_volume
from jtvm.schedules.loops import in_parts
from jtvm.schedules.numbers import number
from jtvm.schedules.scalar import memory_type
from jtvm.schedules.template import Config
from jtvm.schedules.tir import Integer, PrimExpr, Span, int64, lesser, load, quotient, tirx
from jtvm.schedules.unrolling import Unrolled, unrolled

# What one task takes at most: vectors of channels, and tiles along a row.
_BLOCK_VECTORS = 32
_LINE_TILES = 32

# Gets a vector's point, where a group's values are known, the vector's number in its block, and
# the group's number and stores.
Sink = Callable[[Point, Integer, int, Sequence[Store]], None]


def emit(program: Program, kernel: Kernel, config: Config, target: CpuTarget) -> None:
    sliding = sliding_of(kernel)
    assert sliding is not None
    channels = kernel.volume([sliding.channel])
    lanes, tile = min(config["lanes"], power_of_two_within(channels)), config["tile"]
    work = exact_volume(kernel, range(len(kernel.extents))) * cost_per_point(kernel) // 16
    blocks = ceil_div(ceil_div(channels, lanes), _BLOCK_VECTORS)
    if sliding.is_sum:
        first, second = in_parts(kernel, config["parts"], register_type, program.temporary)
        with program.phase(first, config["parts"] * blocks, work) as frame:
            _Nest(frame, sliding, lanes, tile, blocks).emit_sums(config["parts"])
        emit_whole(program, second, target)
        return
    lines = kernel.volume(sliding.outer) * _segments(kernel, sliding, tile)
    kernel = _with_fresh_loop(kernel, sliding.channel, overlaps=bool(channels % lanes))
    with program.phase(kernel, lines * blocks, work) as frame:
        _Nest(frame, sliding, lanes, tile, blocks).emit_results()


def _segments(kernel: Kernel, sliding: Sliding, tile: int) -> int:
    """The lines that a row is cut into."""
    return ceil_div(kernel.volume([sliding.across]), tile * _LINE_TILES)


def _with_fresh_loop(kernel: Kernel, channel: int, overlaps: bool) -> Kernel:
    """With a last loop, whose index is the first channel that no earlier vector has written.

    The last vector overlaps the one before it. A result that may lie on top of an input must not
    be computed twice, so its lanes before that channel keep what they hold.
    """
    channels = kernel.volume([channel])
    is_fresh = expr.axis(channel, channels) - expr.axis(len(kernel.extents), channels)
    values, stores = list(kernel.values), list(kernel.stores)
    read = {value.offset for value in values if isinstance(value, Load)}
    if overlaps and any(store.offset in read for store in stores):
        values.append(Position("bool", expr.non_negative(is_fresh)))
        for n, store in enumerate(kernel.stores):
            dtype = values[store.value].dtype
            choice = Apply(dtype, "select", (len(kernel.values), store.value, len(values)))
            values += [Load(dtype, store.operand, store.offset), choice]
            stores[n] = dataclasses.replace(store, value=len(values) - 1)
    extents = (*kernel.extents, expr.const(channels))
    return dataclasses.replace(kernel, extents=extents, values=tuple(values), stores=tuple(stores))


class _Nest:
    """The loops of the phase. A task is a block of channels of one line, or of a part's lines.

    The kernel's last loop is the one that its caller added: the part, or the fresh channel.
    """

    def __init__(self, frame: Frame, sliding: Sliding, lanes: int, tile: int, blocks: int) -> None:
        self.frame, self.builder, self.kernel = frame, frame.builder, frame.kernel
        self.sliding, self.lanes, self.tile, self.blocks = sliding, lanes, tile, blocks
        self.channels = self.kernel.volume([sliding.channel])
        self.vectors = ceil_div(self.channels, lanes)
        self.block_length = ceil_div(self.vectors, blocks) * lanes
        self.last_loop = len(self.kernel.extents) - 1
        self.segments = _segments(self.kernel, sliding, tile)
        self.zeros = frame.scratch_address("int64", self.block_length)
        words = self.builder.memory(self.zeros, "int64")
        with self.builder.loop(0, self.block_length // lanes) as vector:
            place = vector * lanes + self.builder.lane_of(lanes)
            self.builder.store(words, place, int64(0), lanes)

    def _block(self, block: Integer) -> Span:
        """In vectors. Blocks are even, so that the last vector overlaps one of its own block."""
        if self.blocks == 1:
            return 0, self.vectors
        start, stop = (quotient((block + n) * self.vectors, self.blocks) for n in (0, 1))
        return self.builder.let(start), self.builder.let(stop)

    def emit_results(self) -> None:
        def write(point: Point, _: Integer, __: int, stores: Sequence[Store]) -> None:
            point.write(stores)

        with self.frame.iterations() as task:
            line, block = self.builder.digits(task, [0, self.blocks])
            self._line({}, line, self._block(block), write)

    def emit_sums(self, parts: int) -> None:
        builder, lanes, kernel = self.builder, self.lanes, self.kernel
        (dtype,) = (kernel.values[n].dtype for n in kernel.folds)
        taps, lane = kernel.volume(self.sliding.short), builder.lane_of(lanes)
        totals = self.frame.scratch(dtype, taps * self.block_length)
        lines = self.frame.size(kernel.volume(self.sliding.outer) * self.segments)

        def place(tap: int, vector: Integer) -> Integer:
            return vector * (taps * lanes) + tap * lanes + lane

        def add(point: Point, vector: Integer, tap: int, stores: Sequence[Store]) -> None:
            total = tirx.Add(load(totals, place(tap, vector)), point.value(stores[0].value))
            builder.store(totals, place(tap, vector), total, lanes)

        with self.frame.iterations() as task:
            part, block = builder.digits(task, [parts, self.blocks])
            span, indices = self._block(block), {self.last_loop: part}
            with builder.loop(0, taps * self.block_length // lanes) as vector:
                builder.store(totals, vector * lanes + lane, number(0, dtype), lanes)
            first, stop = (builder.let(quotient((part + n) * lines, parts)) for n in (0, 1))
            with builder.loop(first, stop) as line:
                self._line(indices, line, span, add)
            each_tap = self._unrolled(1)
            for point, vector in self._sweep(Point(self.frame, each_tap.kernel).at(indices), span):
                for tap, (store,) in enumerate(each_tap.groups):
                    point.known[store.value] = load(totals, place(tap, vector))
                    point.write([store])

    def _line(self, indices: dict[int, Integer], line: Integer, block: Span, sink: Sink) -> None:
        """Whole tiles, and then the windows that are left one by one."""
        builder, size, sliding = self.builder, self.frame.size, self.sliding
        extents = [size(self.kernel.volume([n])) for n in sliding.outer]
        *outer, segment = builder.digits(line, [*extents, size(self.segments)])
        indices = indices | dict(zip(sliding.outer, outer, strict=True))
        width, length = self.kernel.volume([sliding.across]), self.tile * _LINE_TILES
        start = 0 if self.segments == 1 else builder.let(segment * length)
        stop = builder.let(lesser(start + length, size(width)))
        for tile in dict.fromkeys((self.tile, 1) if width % self.tile else (self.tile,)):
            count = builder.let(quotient(stop - start, tile))
            if not isinstance(count, int) or count:
                with builder.loop(0, count) as step:
                    first = {sliding.across: builder.let(start + step * tile)}
                    self._tile(tile, indices | first, block, sink)
            start = builder.let(start + count * tile)

    def _unrolled(self, tile: int) -> Unrolled:
        kernel, across = self.kernel, self.sliding.across
        steps = {n: list(map(expr.const, range(kernel.volume([n])))) for n in self.sliding.short}
        width = kernel.volume([across])
        first = expr.axis(across, width - tile + 1 if isinstance(width, int) else width)
        return unrolled(kernel, steps | {across: [first + n for n in range(tile)]}, across)

    def _tile(self, width: int, indices: dict[int, Integer], block: Span, sink: Sink) -> None:
        tile = self._unrolled(width)
        point = Point(self.frame, self._without_guards(tile.kernel, indices, block)).at(indices)
        point.hoist(sources_of_all(tile.kernel.stores))
        next_tile = NextTile(point, tile.kernel, self.sliding, width)
        for inner, vector in self._sweep(point, block):
            next_tile.fetch(inner.indices[self.sliding.channel], self.lanes)
            for group, stores in enumerate(tile.groups):
                for n in needed_by(inner.kernel.values, sources_of_all(stores), False):
                    inner.value(n)
                sink(inner, vector, group, stores)

    def _sweep(self, point: Point, block: Span) -> Iterator[tuple[Point, Integer]]:
        """Yields once, inside the loop over the block's vectors."""
        with self.builder.loop(0, block[1] - block[0]) as vector:
            first = fresh = self.builder.let((block[0] + vector) * self.lanes)
            if self.channels % self.lanes:
                first = self.builder.let(lesser(fresh, self.channels - self.lanes))
            inner = point.along(self.sliding.channel, first, self.lanes)
            yield inner if self.sliding.is_sum else inner.at({self.last_loop: fresh}), vector

    def _without_guards(self, kernel: Kernel, indices: dict[int, Integer], block: Span) -> Kernel:
        """Each guarded load of a vector reads a further operand: its pixel, or the zeros."""
        frame, channel = self.frame, self.sliding.channel
        values, operands = list(kernel.values), list(kernel.operands)
        point = Point(frame, kernel).at(indices | {channel: 0})
        for n in needed_by(values, sources_of_all(kernel.stores), through_folds=False):
            value = values[n]
            if not isinstance(value, Load) or value.guard == TRUE or sources_of_all([value]):
                continue
            if value.offset.stride(channel) == 1:
                operand = kernel.operands[value.operand]
                address = self._pixel_or_zeros(point, value, block[0] * self.lanes)
                frame.buffers[len(operands)] = self.builder.memory(
                    address, memory_type(operand.dtype)
                )
                values[n] = Load(value.dtype, len(operands), expr.axis(channel, self.channels))
                operands.append(operand)
        return dataclasses.replace(kernel, values=tuple(values), operands=tuple(operands))

    def _pixel_or_zeros(self, point: Point, access: Load, first_channel: Integer) -> PrimExpr:
        itemsize = ITEMSIZE[point.kernel.operands[access.operand].dtype]
        pixel = self.frame.addresses[access.operand] + point.index(access.offset) * itemsize
        zeros = self.zeros - first_channel * itemsize
        return self.builder.let(tirx.Select(point.condition(access.guard), pixel, zeros))
