"""The TIR of the `contraction` template.

For each block of the depth a task packs its columns, which then stay in the L2 cache. With few
rows it reads them where they lie instead. Each strip of rows, which stays in L1, meets every panel
of them in a register tile. After the last block the strip's totals go through the kernel's
remaining values, the epilogue, while they are still hot.
"""

from __future__ import annotations

import math
from typing import Any

from jtvm.ir.dtypes import register_type
from jtvm.ir.integers import ceil_div
from jtvm.ir.kernel import Kernel, sources_of_all
from jtvm.ir.sizes import Size, greatest, largest, least, surely_at_most, typical
from jtvm.schedules import scalar
from jtvm.schedules.cpu import rows
from jtvm.schedules.cpu.columns import Columns
from jtvm.schedules.cpu.depth import DepthBlocks
from jtvm.schedules.cpu.lookahead import Lookahead
from jtvm.schedules.cpu.point import Point
from jtvm.schedules.cpu.prefetching import Prefetcher
from jtvm.schedules.cpu.product import MOST_BLOCKS_IN_A_ROW, Product, lanes_of
from jtvm.schedules.cpu.program import Frame, Program
from jtvm.schedules.cpu.register_tile import RegisterTile
from jtvm.schedules.cpu.strips import Steps, Strips
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.estimates import vectors_in_flight
from jtvm.schedules.loops import in_parts
from jtvm.schedules.template import Config
from jtvm.schedules.tir import Integer, PrimExpr, Span, int64, lesser, load, quotient, tirx

_MOST_ROWS = 1536


def emit(program: Program, kernel: Kernel, config: Config, target: CpuTarget) -> None:
    product = Product.of(kernel)
    blocks = DepthBlocks.of(kernel, product.depth, config["block_depth"], config["unroll"])
    fewest_parts = ceil_div(blocks.count, MOST_BLOCKS_IN_A_ROW)
    parts = greatest(least(config["parts"], blocks.count), fewest_parts)
    if parts == 1:
        _Tiles(kernel, product, blocks, 1, config, target).emit(program)
        return
    first, second = in_parts(kernel, parts, register_type, program.temporary)
    _Tiles(first, product, blocks, parts, config, target).emit(program)
    rows.emit_whole(program, second, target)


class _Tiles:
    def __init__(
        self,
        kernel: Kernel,
        product: Product,
        blocks: DepthBlocks,
        parts: int,
        config: Config,
        target: CpuTarget,
    ) -> None:
        assert kernel.contraction is not None
        self.kernel, self.contraction = kernel, kernel.contraction
        self.product, self.blocks, self.parts = product, blocks, parts
        self.lanes = lanes_of(product, target)
        self.height = config["tile_rows"]
        self.width = config["tile_vectors"] * self.lanes
        self.row_count = kernel.volume(product.rows)
        self.column_count = kernel.volume([product.column])
        self.strips = self._strips_per_task(config["block_rows"], target)
        block_columns = min(config["block_columns"], largest(self.column_count))
        self.panel_count = ceil_div(block_columns, self.width)
        self.block_width = self.panel_count * self.width
        self.packs_rows = bool(config["pack_rows"])
        self.shares_rows = bool(config["parallel_axis"])
        self.revisits = not surely_at_most(blocks.count, parts)

    def _strips_per_task(self, block_rows: int, target: CpuTarget) -> int:
        """Rows whose number changes are cut evenly, among as many threads as typical ones are."""
        rows: Any = self.row_count
        if not isinstance(rows, Size):
            return ceil_div(min(block_rows, rows), self.height)
        strips, most = ceil_div(self.row_count, self.height), ceil_div(_MOST_ROWS, self.height)
        shares = min(ceil_div(rows.typical, block_rows), target.threads)
        tasks = ceil_div(strips, shares * most) * shares
        per_task: int = least(greatest(ceil_div(strips, tasks), 1), most)
        return per_task

    def emit(self, program: Program) -> None:
        kernel, product = self.kernel, self.product
        blocks = [
            ceil_div(self.column_count, self.block_width),
            ceil_div(self.row_count, self.strips * self.height),
        ]
        order = slice(None, None, -1 if self.shares_rows else 1)
        grid = [self.parts, *(kernel.volume([n]) for n in product.batch), *blocks[order]]
        work = (
            kernel.volume([*product.batch, *product.rows, *product.depth])
            * ceil_div(self.column_count, self.width)
            * self.width
            // self.lanes
        )
        with program.phase(kernel, math.prod(grid), work) as frame:
            self._claim_scratch(frame)
            with frame.iterations() as task:
                part, *batch, outer, inner = frame.builder.digits(task, [*map(frame.size, grid)])
                across, down = [outer, inner][order]
                indices = dict(zip(product.batch, batch, strict=True))
                if self.parts != 1:
                    indices[len(kernel.extents) - 1] = part
                self._task(Point(frame).at(indices), part, across, down)

    def _claim_scratch(self, frame: Frame) -> None:
        dtype, steps = self.product.dtype, self.blocks.most_steps
        self.columns = Columns(frame, self.product, self.width, self.lanes, self.panel_count, steps)
        self.row_strips = Strips(
            frame, self.product, self.blocks, self.height, self.lanes, self.packs_rows
        )
        usual = typical(self.blocks.steps)
        self.prefetcher = Prefetcher(frame, self.product, self.height, self.width, usual)
        self.lookahead = Lookahead(frame, self.product, self.width, usual, typical(self.strips))
        kept_strips = self.strips if self.revisits else 1
        self.totals = frame.scratch(dtype, kept_strips * self.height * self.block_width)

    def _task(self, point: Point, part: Integer, across: Integer, down: Integer) -> None:
        builder, size = point.builder, point.frame.size
        columns: Span = (0, size(self.column_count))
        if largest(self.column_count) > self.block_width:
            start = builder.let(across * self.block_width)
            columns = (start, builder.let(lesser(start + self.block_width, columns[1])))
        self.columns.start_task(point, columns, size(self.blocks.steps))
        blocks, parts = size(self.blocks.count), size(self.parts)
        first, stop = (builder.let(quotient((part + n) * blocks, parts)) for n in (0, 1))
        top = builder.let(down * size(self.strips))
        left = size(ceil_div(self.row_count, self.height)) - top
        strips = builder.let(lesser(size(self.strips), left))
        with builder.loop(first, stop) if self.revisits else builder.loop(0, 1) as counter:
            block_number = counter if self.revisits else first
            point, block = self.blocks.enter(point, block_number)
            self.columns.enter(point, block, columns)
            with builder.loop(0, strips) as strip:
                row = builder.let((top + strip) * self.height)
                totals = (
                    builder.let(strip * (self.height * self.block_width)) if self.revisits else 0
                )
                is_later = self.revisits and tirx.GT(int64(block_number), int64(first))
                is_last = not self.revisits or tirx.EQ(int64(block_number + 1), int64(stop))
                strip_rows = self.row_strips.rows(point, row)
                steps = self.row_strips.prepare(point, block, strip_rows, strip, row)
                self.prefetcher.aim(strip_rows, columns[0], is_last)
                self.lookahead.aim(point, strip, block_number, (first, stop), columns)
                panels = quotient(columns[1] - columns[0] + (self.width - 1), self.width)
                with builder.loop(0, builder.let(panels)) as panel:
                    self._tile(point, steps, panel, totals, is_later)
                with builder.when(is_last):
                    self._epilogue(point, row, columns, totals)

    def _tile(
        self, point: Point, steps: Steps, panel: Integer, totals: Integer, is_later: PrimExpr
    ) -> None:
        builder = point.builder
        tile = RegisterTile(builder, self.product.dtype, self.height, self.width, self.lanes)
        memory, start, pitch = self.columns.panel(point, panel)

        def multiply(step: Integer, factors: list[PrimExpr]) -> None:
            self.prefetcher.fetch(panel, step)
            self.lookahead.fetch(panel, step)
            tile.multiply(factors, memory, builder.let(start + step * pitch))

        steps(multiply)
        corner = builder.let(totals + panel * self.width)
        tile.store(self.totals, corner, self.block_width, is_later)

    def _epilogue(self, point: Point, top: Integer, columns: Span, totals: Integer) -> None:
        builder, kernel, axis = point.builder, self.kernel, self.product.column
        fold = self.contraction.fold
        roots = sources_of_all(kernel.stores)
        left = self.row_strips.row_count - top
        with builder.loop(0, builder.let(lesser(self.height, left))) as row:
            start = builder.let(totals + row * self.block_width - columns[0])

            def finish(inner: Point) -> None:
                share = builder.sharing(inner.lanes)
                total = share(load(self.totals, start + inner.indices[axis] + inner.lane))
                inner.known[fold] = share(scalar.convert(total, kernel.values[fold].dtype, share))
                inner.write(kernel.stores)

            at_row = self.row_strips.at_row(point, builder.let(top + row))
            lanes = math.gcd(self.lanes * vectors_in_flight(kernel), self.block_width)
            at_row.nest([axis], finish, roots, {axis: columns}, (axis, lanes))
