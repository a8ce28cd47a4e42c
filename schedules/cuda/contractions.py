"""The TIR of the `cuda_contraction` template."""

from __future__ import annotations

import math

from jtvm.ir.dtypes import register_type
from jtvm.ir.kernel import Kernel
from jtvm.schedules import scalar
from jtvm.schedules.cuda.builder import Array, Condition, all_hold, index_type
from jtvm.schedules.cuda.factors import Factor
from jtvm.schedules.cuda.point import Known, Lanes
from jtvm.schedules.cuda.product import BATCH, COLUMN, PART, ROW, SIDES, Product, Tiles
from jtvm.schedules.cuda.program import Frame, Program
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.cuda.templates import emit_generated
from jtvm.schedules.loops import in_parts
from jtvm.schedules.template import Config
from jtvm.schedules.tir import Integer, cast, int64

# A long sum is made of sums of at least so many terms.
_SHORTER_SUM = 256


def emit(program: Program, kernel: Kernel, config: Config, target: CudaTarget) -> None:
    product = Product(program.widened(kernel))
    tiles, first, joining = product.tiles(config), product.kernel, None
    if tiles.parts > 1:
        first, joining = in_parts(first, tiles.parts, register_type, program.temporary)
    blocks = math.prod(product.counts(tiles).values())
    with program.phase(first, blocks, tiles.threads, product.resident(tiles)) as frame:
        block = _Block(frame, product, tiles)
        block.accumulate()
        block.store(first)
    if joining:
        emit_generated(program, joining, target)


class _Block:
    """One thread's share of a block's results, which it keeps row by row in `totals`."""

    def __init__(self, frame: Frame, product: Product, tiles: Tiles) -> None:
        self._frame, self._builder, self._product, self._tiles = (
            frame,
            frame.builder,
            product,
            tiles,
        )
        builder, counts = frame.builder, product.counts(tiles)
        # Blocks that run together share the smaller factor, which then stays in the cache.
        self._blocks: dict[int, Integer] = {}
        rest = frame.block
        for role in (*sorted(SIDES, key=counts.__getitem__), BATCH, PART):
            rest, self._blocks[role] = builder.split(rest, counts[role])
        across = tiles.of_block(COLUMN) // tiles.of_thread(COLUMN)
        self._threads = dict(zip(SIDES, builder.split(frame.thread, across), strict=True))
        self._count, self._zero = math.prod(tiles.thread), scalar.literal(0, product.dtype)
        self._totals = self._zeros()

    def _zeros(self) -> Array:
        zeros = Array(self._builder, self._product.dtype, self._count)
        with self._builder.each(self._count) as n:
            zeros[n] = self._zero
        return zeros

    def accumulate(self) -> None:
        """A turn loads one step while it multiplies the one before."""
        builder, product, tiles = self._builder, self._product, self._tiles
        factors = [Factor(self._frame, product, tiles, side, self._blocks) for side in SIDES]
        steps = product.steps(tiles)
        earlier = self._zeros() if product.is_long(tiles) else None
        with builder.count(steps + 1) as turn:
            part = cast(int64(self._blocks[PART]), index_type(2 * steps * tiles.parts))
            step, (_, half) = builder.let(part * steps + turn), builder.split(turn, 2)
            with builder.when(turn < steps):
                for factor in factors:
                    factor.fetch(step)
            with builder.when(turn > 0):
                self._multiply(factors, 1 - half)
            if earlier:
                terms = max(math.isqrt(steps * tiles.depth), _SHORTER_SUM)
                _, since = builder.split(turn, terms // tiles.depth)
                with builder.when(since < 1), builder.each(self._count) as n:
                    earlier.combine(n, "add", self._totals[n])
                    self._totals[n] = self._zero
            with builder.when(turn < steps):
                for factor in factors:
                    factor.put(step, half)
            builder.barrier()
        if earlier:
            with builder.each(self._count) as n:
                self._totals.combine(n, "add", earlier[n])

    def _multiply(self, factors: list[Factor], half: Integer) -> None:
        builder, (height, width), (rows, columns) = self._builder, self._tiles.thread, factors
        with builder.each(self._tiles.depth) as term:
            for side, factor in zip(SIDES, factors, strict=True):
                factor.read(half, term, self._threads[side])
            with builder.each(height) as row, builder.each(width) as column:
                n = row * width + column
                terms = rows.own[row], columns.own[column], self._totals[n]
                self._totals[n] = scalar.accumulate_product(*terms)

    def _position(self, side: int, result: Integer, lanes: int) -> tuple[Integer, Condition]:
        """Which of the kernel's vectors holds a thread's `result`, and whether there is one."""
        builder, tiles, length = self._builder, self._tiles, self._product.lengths[side]
        reach = self._product.counts(tiles)[side] * tiles.of_block(side)
        run, within = builder.split(result, tiles.run(side))
        first = cast(int64(self._blocks[side]), index_type(reach)) * tiles.of_block(side)
        element = builder.let(first + tiles.start(side, self._threads[side], run) + within)
        return builder.split(element, lanes)[0], reach == length or element < length

    def store(self, kernel: Kernel) -> None:
        """The rows move up one by one, so that their loop need not be unrolled."""
        builder, product, (height, width) = self._builder, self._product, self._tiles.thread
        lanes = math.gcd(self._tiles.run(COLUMN), product.lengths[COLUMN])
        self._frame.kernel = threaded = product.threaded(kernel, COLUMN, lanes)
        dtype = threaded.values[product.fold].dtype
        indices = {role: self._blocks[role] for role in (BATCH, PART)}
        with builder.count(height) as row:
            indices[ROW], has_row = self._position(ROW, row, 1)
            with builder.each(width // lanes) as vector:
                indices[COLUMN], has_column = self._position(COLUMN, vector * lanes, lanes)

                def known(lane: Integer) -> Known:
                    total = self._totals[vector * lanes + lane]
                    return {product.fold: builder.let(scalar.convert(total, dtype, builder.let))}

                with builder.when(all_hold([has_row, has_column])):
                    Lanes(self._frame, indices, lanes, known).run(threaded.stores)
            if height > 1:
                with builder.each(self._count - width) as n:
                    self._totals[n] = self._totals[n + width]
