"""Transforms one block of either operand into the order in which the register tiles read it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from jtvm.ir.integers import ceil_div
from jtvm.ir.kernel import Kernel
from jtvm.schedules.cpu.depth import DepthBlock, DepthBlocks
from jtvm.schedules.cpu.packing import Panels
from jtvm.schedules.cpu.point import Point
from jtvm.schedules.cpu.program import Frame
from jtvm.schedules.cpu.winograd import matrices
from jtvm.schedules.cpu.winograd.template import Blocks, tile_counts
from jtvm.schedules.cpu.winograd.transform import Transform
from jtvm.schedules.cpu.winograd.windows import TAPS, Slide, Windows
from jtvm.schedules.numbers import number
from jtvm.schedules.tir import (
    Integer,
    PrimExpr,
    Span,
    TirBuffer,
    int64,
    lesser,
    load,
    quotient,
    tirx,
)

# Between the matrices of two points. It staggers them in the caches, and a vector may reach back.
GAP = 16


class Memory(NamedTuple):
    buffer: TirBuffer
    start: Integer


@dataclass(frozen=True)
class Geometry:
    kernel: Kernel
    windows: Windows
    blocks: Blocks
    side: int
    lanes: int
    width: int

    @property
    def window(self) -> int:
        return self.side + TAPS - 1

    @property
    def row_pitch(self) -> int:
        """From one point's block of the image to the next's. A block lies tile after tile."""
        return ceil_div(self.blocks.tall * self.blocks.deep, GAP) * GAP + GAP

    @property
    def column_pitch(self) -> int:
        """The same for the other operand. A block lies in panels, each step after step."""
        return self.blocks.deep * self.blocks.wide + GAP

    def tile(self, point: Point, number: Integer) -> tuple[Point, list[Integer]]:
        """The point at the tile's image, and the tile's first row and column there."""
        builder = point.builder
        counts: list[Integer] = [*tile_counts(self.kernel, self.windows, self.side)]
        *batch, down, across = builder.digits(number, counts)
        corner = [builder.let(n * self.side) for n in (down, across)]
        return point.at(dict(zip(self.windows.batch, batch, strict=True))), corner

    def inside(self, point: Point, corner: list[Integer]) -> list[Integer]:
        """How many of the tile's rows and columns are in the image."""
        extents = (self.kernel.volume([slide.position]) for slide in self.windows.slides)
        return [
            point.builder.let(lesser(self.side, extent - first))
            if extent % self.side
            else self.side
            for extent, first in zip(extents, corner, strict=True)
        ]


def tap_index(slide: Slide, offset: Integer) -> Integer:
    return TAPS - 1 - offset if slide.is_flipped else offset


def span_of(frame: Frame, block: Integer, length: int, extent: int) -> Span:
    if length >= extent:
        return 0, extent
    start = frame.builder.let(block * length)
    stop = start + length
    return start, frame.builder.let(lesser(stop, extent) if extent % length else stop)


class Image:
    """The row operand. Windows that leave the image repeat its edge, for unused results."""

    def __init__(self, frame: Frame, geometry: Geometry) -> None:
        self._frame, self._geometry = frame, geometry
        blocks = geometry.blocks
        self._channels = blocks.tall if geometry.windows.is_weight_gradient else blocks.deep
        self._transform = Transform(frame, geometry.lanes, self._channels)

    def transform(self, rows: Span, depth: Span, into: Memory) -> None:
        builder, is_gradient = self._frame.builder, self._geometry.windows.is_weight_gradient
        tiles, channels = (depth, rows) if is_gradient else (rows, depth)
        with builder.loop(*tiles) as tile:
            start = builder.let(into.start + (tile - tiles[0]) * self._channels - channels[0])
            self._one_tile(tile, channels, Memory(into.buffer, start))

    def _one_tile(self, tile: Integer, channels: Span, into: Memory) -> None:
        geometry, builder = self._geometry, self._frame.builder
        windows, lanes, kernel = geometry.windows, geometry.lanes, geometry.kernel
        point, corner = geometry.tile(Point(self._frame), tile)
        origin: dict[int, Integer] = {windows.channel: 0}
        for slide in windows.slides:
            origin |= {slide.position: 0, slide.tap: tap_index(slide, 0)}
        base = builder.let(point.at(origin).index(windows.image.offset))
        count = kernel.volume([windows.channel])

        def channel(first: Integer) -> Integer:
            start = channels[0] + first
            return builder.let(lesser(start, count - lanes) if count % lanes else start)

        def read(row: Integer, column: Integer, first: Integer) -> PrimExpr:
            offset = base + channel(first)
            for slide, start, step in zip(windows.slides, corner, (row, column), strict=True):
                extent, index = kernel.volume([slide.position]), start + step
                index = lesser(index, extent + TAPS - 2) if extent % geometry.side else index
                offset += index * slide.stride
            image = self._frame.buffers[windows.image.operand]
            return load(image, builder.let(offset) + builder.lane)

        def write(row: Integer, column: Integer, first: Integer, value: PrimExpr) -> None:
            place = into.start + (row * geometry.window + column) * geometry.row_pitch
            place = builder.let(place + channel(first))
            builder.store(into.buffer, place + builder.lane, value, lanes)

        vectors = builder.let(quotient(channels[1] - channels[0] + (lanes - 1), lanes))
        self._transform.apply(matrices.windows(geometry.window), vectors, read, write)


class _Filters(DepthBlock):
    """All the taps of some channels. The channels are the innermost loop."""

    @property
    def spans(self) -> dict[int, Span]:
        return {self.blocks.inner[-1]: self.span}

    def step(self, point: Point) -> Integer:
        row, column, channel = (point.indices[n] for n in self.blocks.inner)
        return (row * TAPS + column) * self.blocks.chunk + channel - self.span[0]


class Weights:
    """A convolution's column operand. It may be any expression, and so is first copied."""

    def __init__(self, frame: Frame, geometry: Geometry) -> None:
        self._frame, self._geometry = frame, geometry
        blocks, width = geometry.blocks, geometry.width
        self._steps = TAPS**2 * (blocks.deep + 1)
        buffer = frame.scratch("float32", self._steps * blocks.wide)
        self._copy = Panels(buffer, "float32", width, geometry.lanes, self._steps * width)
        self._run = min(blocks.deep, 8) * width
        self._transform = Transform(frame, geometry.lanes, self._run)

    def transform(self, depth: Span, columns: Span, into: Memory) -> None:
        geometry, builder, copy = self._geometry, self._frame.builder, self._copy
        windows, blocks, kernel = geometry.windows, geometry.blocks, geometry.kernel
        width, lanes = geometry.width, geometry.lanes
        assert kernel.contraction is not None
        if blocks.columns % width:
            copy.clear_last(builder, columns[1] - columns[0], self._steps)
        loops = [*(slide.tap for slide in windows.slides), windows.channel]
        filters = _Filters(DepthBlocks(kernel, [], loops, blocks.deep + 1, 1), depth)
        copy.pack(Point(self._frame), filters, kernel.contraction.columns, windows.feature, columns)

        # A panel's steps follow each other, so a few of them are one run.
        length = builder.let((depth[1] - depth[0]) * width)
        panels = builder.let(quotient(columns[1] - columns[0] + (width - 1), width))
        runs = builder.let(quotient(length + (self._run - 1), self._run))
        with builder.loop(0, panels) as panel, builder.loop(0, runs) as run:
            skip = builder.let(run * self._run)
            source = builder.let(panel * copy.pitch + skip)
            start = builder.let(into.start + panel * (blocks.deep * width) + skip)

            def read(row: Integer, column: Integer, first: Integer) -> PrimExpr:
                tap = tap_index(windows.slides[0], row) * TAPS
                tap += tap_index(windows.slides[1], column)
                place = builder.let(source + tap * ((blocks.deep + 1) * width) + first)
                return load(copy.buffer, place + builder.lane)

            def write(row: Integer, column: Integer, first: Integer, value: PrimExpr) -> None:
                place = start + (row * geometry.window + column) * geometry.column_pitch + first
                builder.store(into.buffer, builder.let(place) + builder.lane, value, lanes)

            vectors = builder.let(quotient(lesser(length - skip, self._run), lanes))
            self._transform.apply(matrices.filters(geometry.window, TAPS), vectors, read, write)


class Gradient:
    """A weight gradient's column operand: each tile of it is a filter, with zeros past the edge."""

    def __init__(self, frame: Frame, geometry: Geometry) -> None:
        self._frame, self._geometry = frame, geometry
        self._pitch = geometry.blocks.wide + GAP
        self._copy = frame.scratch("float32", geometry.side**2 * self._pitch)
        self._transform = Transform(frame, geometry.lanes, geometry.blocks.wide)

    def transform(self, depth: Span, columns: Span, into: Memory) -> None:
        geometry, builder = self._geometry, self._frame.builder
        width, lanes, deep = geometry.width, geometry.lanes, geometry.blocks.deep
        panels = quotient(columns[1] - columns[0] + (width - 1), width)
        vectors = builder.let(panels * (width // lanes))
        if geometry.blocks.columns % width:
            self._clear()
        with builder.loop(*depth) as tile:
            self._copy_tile(tile, columns)
            start = builder.let(into.start + (tile - depth[0]) * width)

            def read(row: Integer, column: Integer, first: Integer) -> PrimExpr:
                place = builder.let((row * geometry.side + column) * self._pitch + first)
                return load(self._copy, place + builder.lane)

            def write(row: Integer, column: Integer, first: Integer, value: PrimExpr) -> None:
                place = start + (row * geometry.window + column) * geometry.column_pitch + first
                place = builder.let(place + quotient(first, width) * ((deep - 1) * width))
                builder.store(into.buffer, place + builder.lane, value, lanes)

            matrix = matrices.filters(geometry.window, geometry.side)
            self._transform.apply(matrix, vectors, read, write)

    def _clear(self) -> None:
        builder, lanes = self._frame.builder, self._geometry.lanes
        with builder.loop(0, self._geometry.side**2 * self._pitch // lanes) as vector:
            builder.store(self._copy, vector * lanes + builder.lane, number(0, "float32"), lanes)

    def _copy_tile(self, tile: Integer, columns: Span) -> None:
        geometry, builder = self._geometry, self._frame.builder
        windows, contraction, side = geometry.windows, geometry.kernel.contraction, geometry.side
        assert contraction is not None
        point, corner = geometry.tile(Point(self._frame), tile)
        height, breadth = geometry.inside(point, corner)
        if not isinstance(height * breadth, int):
            with builder.when(tirx.LT(int64(height * breadth), int64(side * side))):
                self._clear()
        with builder.loop(0, height) as row, builder.loop(0, breadth) as column:
            start = builder.let((row * side + column) * self._pitch - columns[0])

            def copy(inner: Point) -> None:
                place = builder.let(start + inner.indices[windows.feature]) + inner.lane
                builder.store(self._copy, place, inner.value(contraction.columns), inner.lanes)

            steps = zip(windows.slides, corner, (row, column), strict=True)
            pixel = point.at({s.position: builder.let(first + n) for s, first, n in steps})
            axis = windows.feature
            pixel.nest([axis], copy, [contraction.columns], {axis: columns}, (axis, geometry.lanes))
