"""Copies the column operand of a contraction into the order in which register tiles read it.

The operand is any expression of the kernel, so casts, padding and scaling happen on the way.
"""

from __future__ import annotations

from dataclasses import dataclass

from jtvm.schedules.cpu.depth import DepthBlock
from jtvm.schedules.cpu.point import Point
from jtvm.schedules.cpu.product import loaded_offsets
from jtvm.schedules.estimates import estimated_volume
from jtvm.schedules.numbers import number
from jtvm.schedules.tir import (
    Builder,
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

_LARGEST_TRANSPOSE = 8


def _is_contiguous(point: Point, value: int, axis: int) -> bool:
    strides = {point.kernel.stride(x, axis) for x in loaded_offsets(point.kernel, value)}
    return strides <= {0, 1} and 1 in strides


def transposed(builder: Builder, vectors: list[PrimExpr]) -> list[PrimExpr]:
    """Swaps ever larger blocks between pairs of vectors, which maps to the CPU's own shuffles."""
    size = len(vectors)
    for distance in (1 << n for n in range(size.bit_length() - 1)):
        low = [size + n - distance if n & distance else n for n in range(size)]
        high = [size + n if n & distance else n + distance for n in range(size)]
        pairs = [[vectors[n & ~distance], vectors[n | distance]] for n in range(size)]
        vectors = [
            builder.let(tirx.Shuffle(pair, high if n & distance else low))
            for n, pair in enumerate(pairs)
        ]
    return vectors


@dataclass(frozen=True)
class Panels:
    """The column operand of one block: panels of `width` columns, each stored step after step."""

    buffer: TirBuffer
    dtype: str
    width: int
    lanes: int
    # The elements from one panel to the next.
    pitch: int

    def _place(self, column: Integer) -> Integer:
        panel = quotient(column, self.width)
        return panel * self.pitch + (column - panel * self.width)

    def pack(self, point: Point, block: DepthBlock, value: int, axis: int, span: Span) -> None:
        innermost = block.blocks.inner[-1]
        is_deep = estimated_volume(point.kernel, [innermost]) >= min(self.lanes, _LARGEST_TRANSPOSE)
        lies_along_depth = is_deep and _is_contiguous(point, value, innermost)
        if lies_along_depth and not _is_contiguous(point, value, axis):
            self._pack_transposing(point, block, value, axis, span)
            return

        def copy(inner: Point) -> None:
            place = self._place(inner.indices[axis] - span[0]) + block.step(inner) * self.width
            place = point.builder.let(place) + inner.lane
            point.builder.store(self.buffer, place, inner.value(value), inner.lanes)

        block.run(
            point, lambda step: step.nest([axis], copy, [value], {axis: span}, (axis, self.lanes))
        )

    def clear_last(self, builder: Builder, columns: Integer, steps: Integer) -> None:
        """Lanes past the last column are never stored, but stale denormals there would be slow."""
        start = builder.let(quotient(columns - 1, self.width) * self.pitch)
        with builder.loop(0, steps * (self.width // self.lanes)) as vector:
            place = start + vector * self.lanes + builder.lane
            builder.store(self.buffer, place, number(0, self.dtype), self.lanes)

    def _pack_transposing(
        self, point: Point, block: DepthBlock, value: int, axis: int, span: Span
    ) -> None:
        """Read vectors along the depth for a few columns, and turn each square over."""
        builder, size = point.builder, min(self.lanes, _LARGEST_TRANSPOSE)
        whole = tirx.Ramp(int64(0), int64(1), size)
        with builder.loop(0, builder.let(quotient(span[1] - span[0] + (size - 1), size))) as group:
            columns = [
                builder.let(lesser(span[0] + group * size + n, span[1] - 1)) for n in range(size)
            ]
            start = builder.let(self._place(group * size))

            def square(inner: Point) -> None:
                vectors = []
                for column in columns:
                    row = builder.local(self.dtype, size)
                    builder.store(
                        row, inner.lane, inner.at({axis: column}).value(value), inner.lanes
                    )
                    vectors.append(load(row, whole))
                first = builder.let(start + block.step(inner) * self.width)
                for n, vector in enumerate(transposed(builder, vectors)[: inner.lanes]):
                    where = tirx.Ramp(int64(first + n * self.width), int64(1), size)
                    builder.store(self.buffer, where, vector)

            block.run(point, square, size)
