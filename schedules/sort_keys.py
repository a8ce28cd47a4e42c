"""The TIR that sorts on all devices share: the keys, and the stable merge of two sorted runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from jtvm.ir.dtypes import FLOATS, SIGNED
from jtvm.ir.kernel import Kernel
from jtvm.schedules.along import key_bits_of, key_type, order_of
from jtvm.schedules.numbers import like, number
from jtvm.schedules.tir import Builder, Integer, PrimExpr, TirBuffer, cast, dtype_of, load, tirx

# The bits of infinity, and of the NaN that stands for all.
_SPECIAL_BITS = {"float32": (0x7F80 << 16, 0x7FC0 << 16), "float64": (0x7FF0 << 48, 0x7FF8 << 48)}


class Items(NamedTuple):
    """Keys, and the place in its row that each came from."""

    keys: TirBuffer
    places: TirBuffer

    def at(self, index: Integer) -> tuple[PrimExpr, PrimExpr]:
        return load(self.keys, index), load(self.places, index)

    def put(self, builder: Builder, index: Integer, key: PrimExpr, place: PrimExpr) -> None:
        builder.store(self.keys, index, key)
        builder.store(self.places, index, place)


def _pattern(builder: Builder, bits: int, dtype: str) -> PrimExpr:
    """TVM has no constants from 2**63 on, and fails where it folds a cast to one."""
    if bits < 2**63:
        return number(bits, dtype)
    signed = builder.local("int64")
    builder.store(signed, 0, number(bits - 2**64, "int64"))
    return cast(load(signed, 0), dtype)


def last_key(builder: Builder, kernel: Kernel) -> PrimExpr:
    return _pattern(builder, (1 << key_bits_of(kernel)) - 1, key_type(kernel))


def key_of(builder: Builder, kernel: Kernel, element: PrimExpr) -> PrimExpr:
    """An unsigned integer that rises in the wanted order."""
    dtype, wide, width = dtype_of(element), key_type(kernel), key_bits_of(kernel)
    top = 1 << width - 1
    bits = tirx.reinterpret(wide, element) if dtype in FLOATS else cast(element, f"uint{width}")
    key, sign = builder.let(cast(bits, wide)), _pattern(builder, top, wide)
    if dtype in SIGNED:
        key = tirx.BitwiseXor(key, sign)
    elif dtype in FLOATS:
        # Both zeros land on `sign`.
        infinity, nan = _SPECIAL_BITS[dtype]
        size = builder.let(tirx.BitwiseAnd(key, like(top - 1, key)))
        ordinary = tirx.Select(tirx.GE(key, sign), tirx.Sub(sign, size), tirx.BitwiseOr(sign, size))
        is_nan = tirx.GT(size, like(infinity, key))
        key = tirx.Select(is_nan, _pattern(builder, top + nan, wide), ordinary)
    if order_of(kernel).descending:
        key = tirx.BitwiseXor(key, last_key(builder, kernel))
    return builder.let(key)


class Runs(NamedTuple):
    """Two sorted runs, at `start..middle` and `middle..stop` of the keys that `key_at` reads."""

    key_at: Callable[[PrimExpr], PrimExpr]
    start: PrimExpr
    middle: PrimExpr
    stop: PrimExpr


def taken_from_first(builder: Builder, runs: Runs, count: PrimExpr) -> PrimExpr:
    """How many of the first `count` keys of the merge are the first run's, which wins ties."""
    dtype = dtype_of(count)
    bounds, one = builder.local(dtype, 2), like(1, count)
    builder.store(bounds, 0, tirx.Max(count - (runs.stop - runs.middle), like(0, count)))
    builder.store(bounds, 1, tirx.Min(count, runs.middle - runs.start))
    low, high = load(bounds, 0), load(bounds, 1)
    with builder.repeat_while(tirx.LT(low, high)):
        guess = builder.let(tirx.RShift(low + high, one))
        first, second = runs.start + guess, runs.middle + count - guess - one
        is_more = builder.let(tirx.LE(runs.key_at(first), runs.key_at(second)))
        builder.store(bounds, 0, tirx.Select(is_more, guess + one, low))
        builder.store(bounds, 1, tirx.Select(is_more, high, guess))
    return builder.let(low)


class Merge:
    """Goes through the merge of two runs, from behind its first `skipped` keys.

    It reads the key at `stop` too, and ignores it.
    """

    def __init__(self, builder: Builder, runs: Runs, skipped: PrimExpr) -> None:
        self._builder, self._runs = builder, runs
        taken = taken_from_first(builder, runs, skipped)
        starts = (runs.start + taken, runs.middle + skipped - taken)
        self._next = builder.local(dtype_of(skipped), 2)
        self._heads = builder.local(dtype_of(runs.key_at(runs.start)), 2)
        for n, start in enumerate(starts):
            builder.store(self._next, n, start)
            builder.store(self._heads, n, runs.key_at(load(self._next, n)))

    def take(self) -> tuple[PrimExpr, PrimExpr]:
        """The next key, and where it lies. There is no branch, which would be a guess."""
        builder, runs = self._builder, self._runs
        places, heads = ([load(pair, 0), load(pair, 1)] for pair in (self._next, self._heads))
        wins = tirx.BitwiseOr(tirx.GE(places[1], runs.stop), tirx.LE(*heads))
        is_first = builder.let(tirx.BitwiseAnd(tirx.LT(places[0], runs.middle), wins))
        key, place = (builder.let(tirx.Select(is_first, *pair)) for pair in (heads, places))
        following = builder.let(place + like(1, place))
        head = builder.let(runs.key_at(following))
        for pair, new in ((self._next, following), (self._heads, head)):
            builder.store(pair, 0, tirx.Select(is_first, new, load(pair, 0)))
            builder.store(pair, 1, tirx.Select(is_first, load(pair, 1), new))
        return key, place
