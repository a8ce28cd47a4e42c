"""The reduced loops of a contraction, cut into blocks whose steps are numbered from 0."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from jtvm.ir.expr import TRUE, Expr
from jtvm.ir.integers import ceil_div
from jtvm.ir.kernel import Kernel
from jtvm.ir.sizes import largest
from jtvm.schedules.cpu.point import Point
from jtvm.schedules.cpu.product import cut_depth
from jtvm.schedules.cpu.program import Frame
from jtvm.schedules.tir import Integer, Span, lesser


@dataclass(frozen=True)
class DepthBlocks:
    """A block fixes the `outer` loops, and takes `chunk` of the first `inner` one and the rest."""

    kernel: Kernel
    outer: list[int]
    inner: list[int]
    chunk: int
    unroll: int
    count: int = 1

    @staticmethod
    def of(kernel: Kernel, axes: list[int], largest: int, unroll: int) -> DepthBlocks:
        cut = cut_depth([kernel.volume([n]) for n in axes], largest)
        return DepthBlocks(
            kernel, axes[: cut.loop], axes[cut.loop :], cut.chunk, unroll, cut.blocks
        )

    @property
    def steps(self) -> int:
        return self.chunk * self.kernel.volume(self.inner[1:])

    @property
    def most_steps(self) -> int:
        """A bound on `steps`, which may be known only at run time."""
        most: int = largest(self.steps)
        return most

    @property
    def _chunks(self) -> int:
        return ceil_div(self.kernel.volume(self.inner[:1]), self.chunk)

    def enter(self, point: Point, number: Integer) -> tuple[Point, DepthBlock]:
        builder, extent = point.builder, self.kernel.volume(self.inner[:1])
        chunks, length = point.frame.size(self._chunks), point.frame.size(self.chunk)
        *indices, chunk = builder.digits(number, [*map(point.extent, self.outer), chunks])
        start = 0 if self._chunks == 1 else builder.let(chunk * length)
        stop = start + length
        if extent % self.chunk:
            stop = builder.let(lesser(stop, point.frame.size(extent)))
        return point.at(dict(zip(self.outer, indices, strict=True))), DepthBlock(
            self, (start, stop)
        )


@dataclass(frozen=True)
class DepthBlock:
    blocks: DepthBlocks
    span: Span

    @property
    def spans(self) -> dict[int, Span]:
        return {self.blocks.inner[0]: self.span}

    def steps(self, frame: Frame) -> Integer:
        inside = self.blocks.kernel.volume(self.blocks.inner[1:])
        return (self.span[1] - self.span[0]) * frame.size(inside)

    def step(self, point: Point) -> Integer:
        """The number of the step that `point`, or its first lane, is at."""
        first, *rest = self.blocks.inner
        number = point.indices[first] - self.span[0]
        for axis in rest:
            number = number * point.extent(axis) + point.indices[axis]
        return number

    def run_where(self, point: Point, condition: Expr, body: Callable[[Point], None]) -> None:
        """Run `body` at the steps where a condition on the depth and the batch holds."""
        inner = self.blocks.inner
        cut = max((n + 1 for n, axis in enumerate(inner) if axis in condition.axes), default=0)

        def innermost(outer: Point) -> None:
            span = self.spans.get(inner[-1]) or (0, outer.extent(inner[-1]))
            point.builder.unrolled(
                span, self.blocks.unroll, lambda index: body(outer.at({inner[-1]: index}))
            )

        def guarded(outer: Point) -> None:
            with point.builder.when(condition == TRUE or outer.condition(condition)):
                outer.at({}).nest(inner[cut:-1], innermost if inner[cut:] else body, (), self.spans)

        point.nest(inner[:cut], guarded, (), self.spans)

    def run(self, point: Point, body: Callable[[Point], None], lanes: int = 0) -> None:
        """Run `body` at every step; with `lanes`, on vectors along the innermost loop."""
        inner = self.blocks.inner
        point.nest(inner, body, (), self.spans, (inner[-1], lanes) if lanes else None)
