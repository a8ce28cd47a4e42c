"""Two stable sorts of unsigned keys on one thread, in TIR."""

from __future__ import annotations

from collections.abc import Callable

from jtvm.ir.integers import ceil_div
from jtvm.schedules.cpu.program import Frame
from jtvm.schedules.numbers import like, number
from jtvm.schedules.sort_keys import Items
from jtvm.schedules.tir import (
    Builder,
    Integer,
    PrimExpr,
    TirBuffer,
    cast,
    dtype_of,
    int64,
    lesser,
    load,
    quotient,
    tirx,
)

# The keys that are ranked side by side. Arrays have room for so many more.
PADDING = 16

# Takes an item's rank, its key and its place.
Sink = Callable[[Integer, PrimExpr, PrimExpr], None]


def sort_by_comparing(builder: Builder, items: Items, count: Integer, sink: Sink) -> None:
    """An item's rank is the number of those that go before it. Vectors count that, and no branch
    depends on the data.
    """
    lane, one, zero = builder.lane, number(1, "int32"), number(0, "int32")
    ranks = builder.local("int32", PADDING)

    def count_where(is_before: PrimExpr) -> None:
        builder.store(ranks, lane, load(ranks, lane) + tirx.Select(is_before, one, zero), PADDING)

    with builder.loop(0, quotient(count + (PADDING - 1), PADDING)) as vector:
        first = builder.let(vector * PADDING)
        stop = builder.let(lesser(first + PADDING, count))
        own = builder.let(load(items.keys, first + lane), PADDING)
        builder.store(ranks, lane, zero, PADDING)
        with builder.loop(0, first) as other:
            count_where(tirx.LE(load(items.keys, other), own))
        with builder.loop(0, stop - first) as beside:
            key = builder.let(load(items.keys, first + beside))
            is_earlier = tirx.LT(cast(int64(beside), "int32"), cast(lane, "int32"))
            count_where(tirx.Select(is_earlier, tirx.LE(key, own), tirx.LT(key, own)))
        with builder.loop(stop, count) as other:
            count_where(tirx.LT(load(items.keys, other), own))
        with builder.loop(first, stop) as n:
            sink(cast(load(ranks, n - first), "int64"), *items.at(n))


def sort_by_digits(
    frame: Frame, arrays: tuple[Items, Items], count: Integer, bits: tuple[int, int], sink: Sink
) -> None:
    """Sorts the first array, from the lowest digit up. `bits` are those of a key and of a digit.

    A digit that all keys share costs no pass, so small integers of a wide type sort quickly.
    """
    builder, (key_bits, digit_bits) = frame.builder, bits
    passes, buckets = ceil_div(key_bits, digit_bits), 1 << digit_bits
    dtype = dtype_of(arrays[0].at(0)[1])
    counts, zero, one = frame.scratch(dtype, passes * buckets), number(0, dtype), number(1, dtype)

    def bucket_of(key: PrimExpr, digit: Integer) -> PrimExpr:
        shifted = tirx.RShift(key, cast(int64(digit * digit_bits), dtype_of(key)))
        value = cast(tirx.BitwiseAnd(shifted, like(buckets - 1, key)), "int64")
        return builder.let(value + digit * buckets)

    def count_one(bucket: PrimExpr) -> PrimExpr:
        before = builder.let(load(counts, bucket))
        builder.store(counts, bucket, before + one)
        return cast(before, "int64")

    def move(source: Items, goal: Items, digit: Integer) -> None:
        with builder.loop(0, count) as n:
            key, place = map(builder.let, source.at(n))
            goal.put(builder, count_one(bucket_of(key, digit)), key, place)

    with builder.loop(0, passes * buckets) as bucket:
        builder.store(counts, bucket, zero)
    with builder.loop(0, count) as n:
        key = builder.let(load(arrays[0].keys, n))
        for digit in range(passes):
            count_one(bucket_of(key, digit))

    holder = builder.local("int32")
    builder.store(holder, 0, number(0, "int32"))
    is_in_first = tirx.EQ(load(holder, 0), number(0, "int32"))
    with builder.loop(0, passes) as digit:
        alike = load(counts, bucket_of(load(arrays[0].keys, 0), digit))
        with builder.when(tirx.LT(cast(alike, "int64"), int64(count))):
            _counts_to_starts(builder, counts, digit * buckets, buckets)
            with builder.when(is_in_first):
                move(*arrays, digit)
            with builder.otherwise():
                move(arrays[1], arrays[0], digit)
            builder.store(holder, 0, cast(is_in_first, "int32"))
    for items, holds in zip(arrays, (is_in_first, tirx.Not(is_in_first)), strict=True):
        with builder.when(holds), builder.loop(0, count) as n:
            sink(n, *items.at(n))


def _counts_to_starts(builder: Builder, counts: TirBuffer, first: Integer, buckets: int) -> None:
    total = builder.local(dtype_of(load(counts, 0)))
    builder.store(total, 0, like(0, load(total, 0)))
    with builder.loop(0, buckets) as bucket:
        own = builder.let(load(counts, first + bucket))
        builder.store(counts, first + bucket, load(total, 0))
        builder.store(total, 0, load(total, 0) + own)
