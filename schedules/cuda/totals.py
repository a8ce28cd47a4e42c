"""Joins the totals of the threads that share a row: by shuffles, and then in shared memory."""

from __future__ import annotations

from jtvm.ir.dtypes import HALVES
from jtvm.ir.kernel import Fold
from jtvm.schedules import scalar
from jtvm.schedules.cuda.builder import Array, Condition
from jtvm.schedules.cuda.geometry import Geometry
from jtvm.schedules.cuda.program import Frame
from jtvm.schedules.tir import Integer, tirx


def _is_zero(x: Integer) -> Condition:
    return x == 0 if isinstance(x, int) else tirx.EQ(x, tirx.IntImm("int32", 0))


class Totals:
    """A thread takes the row `kept_thread` of its block, and is `row_thread` among that row's."""

    def __init__(self, frame: Frame, g: Geometry) -> None:
        self._builder, self._g = frame.builder, g
        if g.row_threads == 1:
            self.kept_thread, self.row_thread = frame.thread, 0
        elif g.columns:
            self.row_thread, self.kept_thread = self._builder.split(frame.thread, g.kept_threads)
        else:
            self.kept_thread, self.row_thread = self._builder.split(frame.thread, g.row_threads)
        self.is_first = _is_zero(self.row_thread)
        self._shared: dict[str, Array] = {}

    def join(self, totals: Array, fold: Fold) -> None:
        """Every thread ends up with the row's result. The order of the terms is fixed."""
        builder, g = self._builder, self._g
        with builder.each(g.kept_lanes) as lane:
            for distance in g.distances:
                totals.combine(lane, fold.combine, totals.shuffled(lane, distance))
        if g.groups > 1:
            self._join_groups(totals, fold.combine)
        if fold.dtype in HALVES:
            with builder.each(g.kept_lanes) as lane:
                totals[lane] = scalar.convert(totals[lane], fold.dtype, builder.let)

    def _join_groups(self, totals: Array, combine: str) -> None:
        builder, g = self._builder, self._g
        if totals.dtype in self._shared:
            builder.barrier()
        else:
            self._shared[totals.dtype] = Array(builder, totals.dtype, g.shared_totals, True)
        shared = self._shared[totals.dtype]

        def place(group: Integer, lane: Integer) -> Integer:
            return (group * g.kept_lanes + lane) * g.kept_threads + self.kept_thread

        own_group, member = builder.split(self.row_thread, g.row_threads // g.groups)
        with builder.when(_is_zero(member)), builder.each(g.kept_lanes) as lane:
            shared[place(own_group, lane)] = totals[lane]
        builder.barrier()
        with builder.each(g.kept_lanes) as lane:
            totals[lane] = shared[place(0, lane)]
            with builder.each(g.groups - 1) as group:
                totals.combine(lane, combine, shared[place(group + 1, lane)])
