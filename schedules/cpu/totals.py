"""The running totals of a fold."""

from __future__ import annotations

from jtvm.ir.dtypes import FLOATS, identity_of, register_type
from jtvm.ir.kernel import Fold
from jtvm.schedules import scalar
from jtvm.schedules.cpu.point import Point, stored_whole
from jtvm.schedules.tir import Builder, Integer, PrimExpr, TirBuffer, load

# A float32 total of this many terms is off by a few parts in a million at worst.
LONGEST_FLOAT32_SUM = 256


def total_type(fold: Fold, terms: int) -> str:
    """What to accumulate in, when one total takes `terms` terms in a row."""
    if fold.dtype in FLOATS and fold.combine == "add" and terms > LONGEST_FLOAT32_SUM:
        return "float64"
    return register_type(fold.dtype)


def widest_type(dtype: str) -> str:
    """What the totals of parts are handed on in."""
    return "float64" if dtype in FLOATS else dtype


class Totals:
    """An array of totals of one fold, in registers or in memory."""

    def __init__(self, builder: Builder, fold: Fold, dtype: str, buffer: TirBuffer) -> None:
        self._builder = builder
        self._fold = fold
        self._dtype = dtype
        self._buffer = buffer

    @staticmethod
    def in_registers(builder: Builder, fold: Fold, dtype: str, lanes: int) -> Totals:
        totals = Totals(builder, fold, dtype, builder.local(scalar.memory_type(dtype), lanes))
        totals.reset(0, lanes)
        return totals

    def _get(self, first: Integer, lanes: int) -> PrimExpr:
        stored = load(self._buffer, first + self._builder.lane_of(lanes))
        return self._builder.let(scalar.from_memory(stored, self._dtype), lanes)

    def _set(self, first: Integer, lanes: int, value: PrimExpr) -> None:
        index = first + self._builder.lane_of(lanes)
        self._builder.store(self._buffer, index, scalar.to_memory(value, self._dtype), lanes)

    def _combine(self, first: Integer, lanes: int, term: PrimExpr) -> None:
        share = self._builder.sharing(lanes)
        operands = [self._get(first, lanes), share(scalar.convert(term, self._dtype, share))]
        total = scalar.apply(self._fold.combine, operands, self._dtype, share)
        is_choice = self._fold.combine in ("maximum", "minimum")
        self._set(first, lanes, stored_whole(total) if is_choice else total)

    def reset(self, first: Integer, lanes: int) -> None:
        identity = identity_of(self._fold.combine, self._dtype)
        self._set(first, lanes, scalar.literal(identity, self._dtype))

    def take(self, point: Point, first: Integer = 0) -> None:
        """Fold in the term at `point`, lane by lane."""
        self._combine(first, point.lanes, point.value(self._fold.source))

    def join_lanes(self, lanes: int) -> None:
        """Fold the first `lanes` totals into the first."""
        while lanes > 1:
            lanes //= 2
            self._combine(0, lanes, self._get(lanes, lanes))

    def result(self, first: Integer, lanes: int) -> PrimExpr:
        share = self._builder.sharing(lanes)
        return share(scalar.convert(self._get(first, lanes), self._fold.dtype, share))
