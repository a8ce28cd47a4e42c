"""One factor of a tiled contraction, on its way through shared memory into registers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

from jtvm.ir.integers import ceil_div
from jtvm.ir.kernel import Load
from jtvm.schedules import scalar
from jtvm.schedules.cuda.builder import Array, Condition, address_of, index_type
from jtvm.schedules.cuda.point import Lanes
from jtvm.schedules.cuda.product import BATCH, DEPTH, Product, Tiles
from jtvm.schedules.cuda.program import Frame
from jtvm.schedules.cuda.spreading import is_vector
from jtvm.schedules.tir import Integer, cast, int64, load, tirx


class Factor:
    """`blocks` has the block's number along each role. Steps take turns in two shared tiles.

    `fetch` only issues loads, so that a step's arithmetic runs while the next one's are under way.
    """

    def __init__(
        self, frame: Frame, product: Product, tiles: Tiles, side: int, blocks: Mapping[int, Integer]
    ) -> None:
        self._frame, self._builder, self._blocks = frame, frame.builder, blocks
        self._product, self._tiles, self._side = product, tiles, side
        self._role, self._width = product.filling(side, tiles)
        self._kernel = product.threaded(product.kernel, self._role, self._width)
        self._vectors = tiles.of_block(side) * tiles.depth // self._width
        self._count = ceil_div(self._vectors, tiles.threads)
        operands, builder = self._kernel.operands, self._builder
        self._fetched = {
            n: builder.local(
                scalar.memory_type(operands[x.operand].dtype), self._count * self._width
            )
            for n, x in product.loads(side).items()
        }
        self._shared = Array(builder, product.dtype, 2 * tiles.depth * tiles.pitch(side), True)
        self.own = Array(builder, product.dtype, tiles.of_thread(side))

    def _place(self, turn: Integer, term: Integer, element: Integer) -> Integer:
        return (turn * self._tiles.depth + term) * self._tiles.pitch(self._side) + element

    @contextlib.contextmanager
    def _shares(self, step: Integer) -> Iterator[tuple[Integer, Lanes, dict[int, Integer]]]:
        """Each of the thread's vectors: its number, its lanes, and where in the tile it starts."""
        builder, tiles, side, role = self._builder, self._tiles, self._side, self._role
        self._frame.kernel = self._kernel
        widths = {side: 1, DEPTH: 1, role: self._width}
        sizes = {side: tiles.of_block(side) // widths[side], DEPTH: tiles.depth // widths[DEPTH]}
        numbers = {side: self._blocks[side], DEPTH: step}
        counts = {side: self._product.counts(tiles)[side]}
        counts[DEPTH] = self._product.steps(tiles) * tiles.parts
        is_busy = self._vectors >= tiles.threads or self._frame.thread < self._vectors
        with builder.when(is_busy), builder.each(self._count) as n:
            far, near = builder.split(self._frame.thread + n * tiles.threads, sizes[role])
            within = {side + DEPTH - role: far, role: near}
            indices: dict[int, Integer] = {BATCH: self._blocks[BATCH]}
            is_inside: dict[int, Condition] = {}
            for loop, size in sizes.items():
                reach, length = counts[loop] * size, self._product.lengths[loop] // widths[loop]
                position = cast(int64(numbers[loop]), index_type(reach)) * size + within[loop]
                indices[loop], is_inside[loop] = builder.clamped(position, length, reach)
            lanes = Lanes(self._frame, indices, self._width, is_real=is_inside[DEPTH])
            yield n, lanes, {loop: within[loop] * widths[loop] for loop in within}

    def _load(self, n: int) -> Load:
        access = self._kernel.values[n]
        assert isinstance(access, Load)
        return access

    def fetch(self, step: Integer) -> None:
        builder, width = self._builder, self._width
        with self._shares(step) as (vector, lanes, _):
            for n, fetched in self._fetched.items():
                access = self._load(n)
                is_whole = is_vector(self._kernel, access, width)
                whole = lanes.point(0).read(access, width) if is_whole else None
                with builder.each(width) as lane:
                    element = (
                        load(whole, lane) if is_whole else load(lanes.point(lane).read(access), 0)
                    )
                    builder.store(fetched, vector * width + lane, element)

    def put(self, step: Integer, turn: Integer) -> None:
        """Computes the factor from what was fetched. Terms past the end are zero."""
        builder, width, dtype = self._builder, self._width, self._product.dtype
        with self._shares(step) as (vector, lanes, start):
            values = Array(builder, dtype, width)
            with builder.each(width) as lane:
                point = lanes.point(lane)
                for n, fetched in self._fetched.items():
                    stored = load(fetched, vector * width + lane)
                    point.known[n] = builder.let(point.converted(self._load(n), stored))
                value = cast(point.value(self._product.factors[self._side]), dtype)
                if lanes.is_real is not True:
                    value = tirx.Select(lanes.is_real, value, scalar.literal(0, dtype))
                values[lane] = value
            if self._role == DEPTH:
                with builder.each(width) as lane:
                    place = self._place(turn, start[DEPTH] + lane, start[self._side])
                    self._shared[place] = values[lane]
            else:
                place, _ = builder.split(self._place(turn, start[DEPTH], start[self._side]), width)
                ends = address_of(values.buffer, 0), address_of(self._shared.buffer, 0)
                builder.call(f"jt_store<{width}>", *ends, place)

    def read(self, turn: Integer, term: Integer, thread: Integer) -> None:
        """Into `own`, the elements of one term for the thread of that number along the side."""
        run, runs = self._tiles.run(self._side), self._tiles.runs(self._side)
        with self._builder.each(runs) as n:
            place = self._place(turn, term, self._tiles.start(self._side, thread, n))
            ends = address_of(self.own.buffer, n * run), address_of(self._shared.buffer, place)
            self._builder.call(f"jt_load<{run}>", *ends)
