"""A `Kernel` evaluated in NumPy, a box of its loops at a time, with nothing of the templates."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jtvm.ir import evaluate as expressions
from jtvm.ir.dtypes import FLOATS, HALVES, NUMPY, Number, identity_of
from jtvm.ir.expr import TRUE, Atom, Expr
from jtvm.ir.kernel import (
    Apply,
    Fold,
    Kernel,
    Literal,
    Load,
    Order,
    Position,
    Prefix,
    Scalar,
    needed_by,
    sources_of,
    sources_of_all,
)
from jtvm.reference import totals
from jtvm.reference.bounds import Bounds, applied, exactly, from_word
from jtvm.reference.boxes import Box, fitting_sides, pieces, sides_in_order
from jtvm.reference.functions import Array, narrowed, stable_order
from jtvm.reference.totals import Slack, rounding_of

_BOX_POINTS = 1 << 16
# Matrices must be larger, or gathering them takes longer than their product.
_MATRIX_POINTS = 1 << 19
# The most roundings in a row that a sum is allowed: a plain reduction's, and any other's.
_LONGEST_FOLD, _LONGEST_CHAIN = 1 << 9, 1 << 14


class Inputs(NamedTuple):
    """The flat operands as they were before the call, and the words of the arguments.

    `shortcut` is the relative error of an algorithm, such as Winograd's, that mixes the terms of
    neighbouring sums.
    """

    operands: Sequence[Array]
    arguments: Sequence[int]
    shortcut: float = 0


def slack_of(combine: str, dtype: str, terms: int, longest: int = _LONGEST_CHAIN) -> Slack:
    """Half floats are combined as float32."""
    roundings = min(terms, 32 * math.isqrt(terms), longest) if combine == "add" else terms
    return Slack((roundings + 4) * rounding_of("float32" if dtype in HALVES else dtype))


class Evaluation:
    """One call of a kernel whose extents are constants."""

    def __init__(self, kernel: Kernel, inputs: Inputs) -> None:
        self.kernel, self.inputs = kernel, inputs
        self.extents = kernel.lengths or [1]
        self.loops = frozenset(range(len(self.extents)))
        self.kept = self.loops.difference(kernel.reduced)
        self.terms = math.prod(self.extents[n] for n in kernel.reduced)
        # For each fold that is a contraction: its two factors.
        self.factors = {n: pair for n in kernel.folds if (pair := self._factors_of(n))}
        self.sides = self._sides()
        self._whole = tuple(map(range, self.extents))
        self._peaks: dict[int, float] = {}

    def _factors_of(self, number: int) -> tuple[int, ...]:
        kernel, fold = self.kernel, self.kernel.values[number]
        assert isinstance(fold, Fold)
        product = kernel.values[fold.source]
        if fold.combine != "add" or not isinstance(product, Apply) or product.op != "multiply":
            return ()
        is_inflated = all(self.kept - kernel.value_axes[n] for n in product.args)
        return product.args if is_inflated else ()

    def _sides(self) -> list[int]:
        kernel = self.kernel
        if kernel.is_scatter:
            return sides_in_order(self.extents, _BOX_POINTS)
        if not self.factors:
            rows = kernel.reduced if kernel.along_row else ()
            return fitting_sides(self.extents, [self.loops], rows, _BOX_POINTS)
        others = (value for n, value in enumerate(kernel.values) if n not in self.factors)
        factors = [n for pair in self.factors.values() for n in pair]
        read = [*sources_of_all([*others, *kernel.stores]), *factors]
        spans = {self.kept, *(kernel.value_axes[n] for n in read)}
        spans |= {kernel.value_axes[n].union(kernel.reduced) for n in factors}
        if len(self.factors) < len(kernel.folds):
            spans.add(self.loops)
        return fitting_sides(self.extents, sorted(spans, key=sorted), (), _MATRIX_POINTS)

    def blocks(self, loops: frozenset[int] | None = None) -> Iterator[Block]:
        """They cover the kept loops, or those given, and are whole along the others."""
        for box in pieces(self._whole, self.sides, self.kept if loops is None else loops):
            yield Block(self, box)

    def peak(self, number: int) -> float:
        """The largest magnitude that a value takes."""
        if number not in self._peaks:
            blocks = self.blocks(self.kernel.value_axes[number])
            peaks = [np.abs(end).max() for block in blocks for end in block.value(number).ends]
            self._peaks[number] = float(np.max(peaks, initial=0))
        return self._peaks[number]


class Block:
    """The values in one box, each as an array with size 1 along the loops that it is not of."""

    def __init__(self, evaluation: Evaluation, box: Box, row: Block | None = None) -> None:
        self._evaluation, self._kernel, self._box = evaluation, evaluation.kernel, box
        self.shape = tuple(map(len, box))
        # The block that has the same kept points, and the folds for them.
        self._row = row
        self._values: dict[int, Bounds] = {}

    def parts(self) -> Iterator[Block]:
        """This block, cut along the reduced loops."""
        for box in pieces(self._box, self._evaluation.sides, self._kernel.reduced):
            yield self if box == self._box else Block(self._evaluation, box, self)

    def value(self, number: int) -> Bounds:
        if number not in self._values:
            for n in needed_by(self._kernel.values, [number], through_folds=False):
                if n not in self._values:
                    self._values[n] = self._computed(n)
        return self._values[number]

    def index(self, x: Expr) -> Array:
        """Where it reads a value that is in `doubt`, it takes the lowest."""

        def variable(atom: Atom, _: list[Any]) -> Any:
            which = atom.data[0]
            if atom.op == "arg":
                return np.int64(self._evaluation.inputs.arguments[which])
            if atom.op == "value":
                return self.value(which).low.astype("float64" if atom.data[1] else "int64")
            span, after = self._box[which], len(self._box) - which - 1
            return np.arange(span.start, span.stop).reshape(-1, *[1] * after)

        return self._ranked(np.asarray(expressions.evaluate(x, variable)))

    def doubt(self, *indices: Expr) -> Array:
        read = sources_of_all(Position("int64", x) for x in indices)
        doubts = (self.value(n).doubt() for n in read)
        return np.asarray(functools.reduce(np.logical_or, doubts, np.asarray(False)))

    def _ranked(self, x: Array) -> Array:
        return x.reshape((1,) * (len(self._box) - x.ndim) + x.shape)

    def _number(self, number: Number, dtype: str) -> Bounds:
        exact = np.array(number, "float64" if dtype in FLOATS else NUMPY[dtype])
        return exactly(self._ranked(narrowed(exact, dtype)))

    def _computed(self, number: int) -> Bounds:
        match value := self._kernel.values[number]:
            case Literal(dtype, literal):
                return self._number(literal, dtype)
            case Scalar(dtype, slot):
                word = self._evaluation.inputs.arguments[slot]
                return exactly(self._ranked(from_word(word, dtype).low))
            case Position(dtype, index):
                return exactly(narrowed(self.index(index), dtype)).unless(self.doubt(index))
            case Apply(dtype, op, args):
                return applied(op, [self._values[n] for n in args], dtype)
            case Load(dtype, operand, offset, guard):
                loaded = exactly(self.elements(self._evaluation.inputs.operands[operand], value))
                if self._kernel.operands[operand].dtype != dtype:
                    loaded = applied("cast", [loaded], dtype)
                return loaded.unless(self.doubt(offset, guard))
            case Fold():
                return self._row.value(number) if self._row else self._fold(number, value)
            case Prefix():
                return self._scan(value)
            case Order():
                return self._order(value)

    def elements(self, memory: Array, access: Load) -> Array:
        """Raises IndexError for an element that is outside the memory, and that no guard skips."""
        offset = access.offset
        is_linear = all(atom.op in ("axis", "arg") for atom in offset.terms)
        if access.guard == TRUE and is_linear:
            corner = Block(self._evaluation, tuple(span[:1] for span in self._box))
            strides = [offset.stride(n) or 0 for n in range(len(self._box))]
            return _strided(memory, corner.index(offset).item(), self.shape, strides)
        is_read = self.index(access.guard) != 0
        if sources_of(access):
            is_read = is_read & ~self.doubt(offset, access.guard)
        offsets, is_read = np.broadcast_arrays(self.index(offset), is_read)
        found = np.zeros(offsets.shape, memory.dtype)
        found[is_read] = memory[checked_offsets(offsets[is_read], memory)]
        return found

    def _spread(self, x: Array, loops: Sequence[int]) -> Array:
        sizes = zip(self._ranked(x).shape, self.shape, strict=True)
        return np.broadcast_to(
            x, [full if n in loops else own for n, (own, full) in enumerate(sizes)]
        )

    def _fold(self, number: int, fold: Fold) -> Bounds:
        start = self._number(identity_of(fold.combine, fold.dtype), fold.dtype)
        tallies = totals.tallies_of(fold.combine, start)
        for part in self.parts():
            pairs = zip(tallies, part._tallies(number, fold), strict=True)
            tallies = [totals.Tally(f, f(earlier, later)) for (f, earlier), later in pairs]
        found = [np.asarray(tally.values) for tally in tallies]
        return totals.bounds_of(fold.combine, found, fold.dtype, self._slack(number, fold))

    def _tallies(self, number: int, fold: Fold) -> list[Array]:
        reduced = self._kernel.reduced
        if factors := self._evaluation.factors.get(number):
            ends = ([self._spread(end, reduced) for end in self.value(n).ends] for n in factors)
            a, b = (Bounds(each[0], each[-1]) for each in ends)
            return totals.tallies_of_products(a, b, reduced)
        return [
            function.reduce(self._spread(values, reduced), reduced, values.dtype, keepdims=True)
            for function, values in totals.tallies_of(fold.combine, self.value(fold.source))
        ]

    def _slack(self, number: int, fold: Fold) -> Slack:
        evaluation, source = self._evaluation, self._kernel.values[fold.source]
        terms, shortcut = evaluation.terms, evaluation.inputs.shortcut
        if not isinstance(source, Apply) or source.op != "multiply":
            return slack_of(fold.combine, fold.dtype, terms, _LONGEST_FOLD)
        # A fused multiply-add does not round the product.
        share = slack_of(fold.combine, fold.dtype, terms).share + rounding_of(source.dtype)
        if not shortcut or fold.dtype not in FLOATS:
            return Slack(share)
        largest = math.sqrt(terms) * math.prod(map(evaluation.peak, source.args))
        return Slack(share + shortcut, shortcut * largest if math.isfinite(largest) else math.nan)

    def _scan(self, prefix: Prefix) -> Bounds:
        (row,) = self._kernel.reduced
        tallies = [
            function.accumulate(self._spread(values, [row]), row, values.dtype)
            for function, values in totals.tallies_of(prefix.combine, self.value(prefix.source))
        ]
        slack = slack_of(prefix.combine, prefix.dtype, self.shape[row])
        return totals.bounds_of(prefix.combine, tallies, prefix.dtype, slack)

    def _order(self, order: Order) -> Bounds:
        (row,), keys = self._kernel.reduced, self.value(order.source)
        low, high = (np.broadcast_to(end, self.shape) for end in keys)
        places = stable_order(low, row, order.descending)
        result = exactly(narrowed(places, order.dtype))
        if keys.is_exact:
            return result
        # A place is certain if its key's range meets no other's.
        flipped = (row,) if order.descending else ()
        low, high = (np.take_along_axis(end, np.flip(places, flipped), row) for end in (low, high))
        meets_next = np.maximum.accumulate(high, row) >= np.roll(low, -1, row)
        np.moveaxis(meets_next, row, 0)[-1] = False
        has_unknown = (np.isnan(low) | np.isnan(high)).any(row, keepdims=True)
        doubt = meets_next | np.roll(meets_next, 1, row) | has_unknown
        return result.unless(np.flip(doubt, flipped))


def checked_offsets(offsets: Array, memory: Array) -> Array:
    if offsets.size and not 0 <= offsets.min() <= offsets.max() < memory.size:
        raise IndexError(
            f"it reaches elements {offsets.min()} to {offsets.max()} of a buffer of {memory.size}"
        )
    return offsets


def _strided(memory: Array, first: int, shape: Sequence[int], strides: Sequence[int]) -> Array:
    shape = [side if stride else 1 for side, stride in zip(shape, strides, strict=True)]
    reaches = [(side - 1) * stride for side, stride in zip(shape, strides, strict=True)]
    ends = [sum(n for n in reaches if n < 0), sum(n for n in reaches if n > 0)]
    checked_offsets(first + np.array(ends), memory)
    size = memory.itemsize
    steps = [stride * size for stride in strides]
    return np.ndarray(shape, memory.dtype, memory.view("uint8"), first * size, steps)
