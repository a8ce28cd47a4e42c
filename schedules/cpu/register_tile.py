"""A tile of a matrix product's totals, which stays in registers along the depth."""

from collections.abc import Iterable

from jtvm.schedules import scalar
from jtvm.schedules.numbers import number
from jtvm.schedules.tir import Builder, Integer, PrimExpr, TirBuffer, load


class RegisterTile:
    """`height` rows of `width` totals, in vectors of `lanes`. They start from zero."""

    def __init__(self, builder: Builder, dtype: str, height: int, width: int, lanes: int) -> None:
        self._builder, self._dtype, self._lanes = builder, dtype, lanes
        self._vectors = range(0, width, lanes)
        self._registers = {
            (row, v): builder.local(dtype, lanes) for row in range(height) for v in self._vectors
        }
        for register in self._registers.values():
            builder.store(register, builder.lane, number(0, dtype), lanes)

    def multiply(self, factors: Iterable[PrimExpr], panel: TirBuffer, first: Integer) -> None:
        """One step: adds each row's factor times the columns that start at `first`."""
        builder, lane, lanes = self._builder, self._builder.lane, self._lanes
        columns = {v: builder.let(load(panel, first + v + lane), lanes) for v in self._vectors}
        for row, factor in enumerate(map(builder.let, factors)):
            for v, column in columns.items():
                register = self._registers[row, v]
                total = scalar.accumulate_product(factor, column, load(register, lane))
                builder.store(register, lane, total, lanes)

    def store(self, memory: TirBuffer, corner: Integer, pitch: int, adds: PrimExpr | bool) -> None:
        """Rows are `pitch` apart. If it `adds`, the memory has the totals of earlier steps."""
        builder, lane, lanes = self._builder, self._builder.lane, self._lanes
        places = [
            (register, corner + (row * pitch + v) + lane)
            for (row, v), register in self._registers.items()
        ]
        if adds is not False:
            with builder.when(adds):
                for register, place in places:
                    both = [load(register, lane), load(memory, place)]
                    total = scalar.apply("add", both, self._dtype, builder.let)
                    builder.store(register, lane, total, lanes)
        for register, place in places:
            builder.store(memory, place, load(register, lane), lanes)
