"""Compares what one call of a kernel has written with what it should have."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from jtvm.ir.dtypes import Number
from jtvm.ir.expr import TRUE
from jtvm.ir.kernel import ASSIGN, Kernel, Load, Store
from jtvm.reference import totals
from jtvm.reference.bounds import Bounds, applied, exactly
from jtvm.reference.functions import Array, widened
from jtvm.reference.kernels import Block, Evaluation, Inputs, checked_offsets, slack_of

_ELEMENTS_AT_A_TIME = 1 << 18


@dataclass
class Difference:
    """Of one result: how many elements are wrong, and the one that is furthest off."""

    wrong: int = 0
    compared: int = 0
    distance: float = -1
    offset: int = 0
    got: Number = 0
    low: Number = 0
    high: Number = 0

    def note(self, got: Array, wanted: Bounds, is_stored: Array, offsets: Iterator[Array]) -> None:
        """`offsets` is lazy, since only a wrong element needs its own."""
        is_wrong = is_stored & ~wanted.allow(got)
        self.compared += int(np.broadcast_to(is_stored, is_wrong.shape).sum())
        if not is_wrong.any():
            return
        columns = np.broadcast_arrays(is_wrong, next(offsets), got, *wanted)[1:]
        places, got, low, high = (column[is_wrong] for column in columns)
        gaps = np.maximum(low - got.astype("float64"), got - high.astype("float64"))
        gaps[np.isnan(gaps)] = np.inf
        self.wrong += len(gaps)
        if gaps[worst := gaps.argmax()] > self.distance:
            self.distance = float(gaps[worst])
            self.offset, self.got, self.low, self.high = (
                column[worst].item() for column in (places, got, low, high)
            )

    def __str__(self) -> str:
        middle = self.low if self.low == self.high else (self.low + self.high) / 2
        leeway = f" ± {(self.high - self.low) / 2:.2g}" if self.low < self.high else ""
        got, wanted = (f"{x:.9g}" if isinstance(x, float) else x for x in (self.got, middle))
        return (
            f"{self.wrong} of {self.compared} elements are wrong. The worst, at offset "
            f"{self.offset}, is {got} and should be {wanted}{leeway}"
        )


def first_difference(kernel: Kernel, inputs: Inputs, after: Sequence[Array]) -> Difference | None:
    """`after` has the operands as the call has left them.

    Raises IndexError if the kernel itself asks for an element outside an operand.
    """
    evaluation = Evaluation(kernel, inputs)
    differences = {store: Difference() for store in kernel.stores}
    with np.errstate(all="ignore"):
        if plain := [store for store in kernel.stores if not store.combine]:
            for block in evaluation.blocks():
                for store, part in _stores_in(block, plain, evaluation):
                    _compare_stored(part, store, after[store.operand], kernel, differences[store])
        for store in kernel.stores:
            if store.combine:
                _compare_scattered(evaluation, store, after[store.operand], differences[store])
    return next((each for each in differences.values() if each.wrong), None)


def _stores_in(
    block: Block, stores: Sequence[Store], evaluation: Evaluation
) -> Iterator[tuple[Store, Block]]:
    inner = [store for store in stores if not store.offset.axes <= evaluation.kept]
    yield from ((store, block) for store in stores if store not in inner)
    for part in block.parts() if inner else ():
        yield from ((store, part) for store in inner)


def _as_stored(block: Block, store: Store, kernel: Kernel) -> Bounds:
    value, dtype = block.value(store.value), kernel.operands[store.operand].dtype
    return value if kernel.values[store.value].dtype == dtype else applied("cast", [value], dtype)


def _compare_stored(
    block: Block, store: Store, memory: Array, kernel: Kernel, difference: Difference
) -> None:
    dtype = kernel.operands[store.operand].dtype
    got = widened(block.elements(memory, Load(dtype, store.operand, store.offset, store.guard)))
    is_stored = np.asarray(store.guard == TRUE or block.index(store.guard) != 0)
    offsets = map(block.index, [store.offset])
    difference.note(got, _as_stored(block, store, kernel), is_stored, offsets)


def _compare_scattered(
    evaluation: Evaluation, store: Store, memory: Array, difference: Difference
) -> None:
    """An index that depends on rounding may send a value anywhere, and ends the comparison."""
    kernel, combine = evaluation.kernel, str(store.combine)
    before, dtype = evaluation.inputs.operands[store.operand], kernel.operands[store.operand].dtype
    # An assignment keeps both bounds of its last value, as a maximum keeps those of its largest.
    tallied = "maximum" if combine == ASSIGN else combine
    tallies = [
        np.broadcast_to(tally.values, before.shape).copy()
        for tally in totals.tallies_of(tallied, exactly(before))
    ]
    is_touched = np.zeros(before.shape, bool)
    for block in evaluation.blocks(evaluation.loops):
        if block.doubt(store.offset, store.guard).any():
            return
        is_stored = np.broadcast_to(block.index(store.guard) != 0, block.shape)
        offsets = np.broadcast_to(block.index(store.offset), block.shape)[is_stored]
        is_touched[checked_offsets(offsets, before)] = True
        terms = totals.tallies_of(tallied, _as_stored(block, store, kernel))
        for tally, (function, values) in zip(tallies, terms, strict=True):
            taken = np.broadcast_to(values, block.shape)[is_stored]
            if combine == ASSIGN:
                tally[offsets] = taken
            else:
                function.at(tally, offsets, taken)
    slack, bits = slack_of(combine, dtype, evaluation.terms), f"u{memory.itemsize}"
    for start in range(0, memory.size, _ELEMENTS_AT_A_TIME):
        span = slice(start, start + _ELEMENTS_AT_A_TIME)
        offsets = np.arange(start, start + len(got := widened(memory[span])))
        wanted = totals.bounds_of(tallied, [tally[span] for tally in tallies], dtype, slack)
        difference.note(got, wanted, is_touched[span], iter([offsets]))
        # The other elements may hold anything yet, so their bits are compared.
        is_changed = ~is_touched[span] & (memory[span].view(bits) != before[span].view(bits))
        difference.note(got, exactly(before[span]), is_changed, iter([offsets]))
