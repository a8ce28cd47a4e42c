"""Guesses, from a few graphs with one skeleton, how their numbers follow from some symbols.

Nothing rests on the guess being right: `Pattern.match` compares every number of a later graph.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from jtvm.compiler.general.skeleton import Numbers
from jtvm.compiler.plan import ChangingLiteral
from jtvm.ir import sizes

# A symbol's range reaches this far past the largest value seen. Scratch memory grows with it.
_HEADROOM = 4
_LOWEST_BOUND = 64
# A size that goes up by one each time, as a generated text's does, is expected to go far.
_GROWING_BOUND, _GROWING_USUAL = 2048, 128
_MOST_SYMBOLS = 24

# What one number is in each of the graphs.
Column = tuple[Any, ...]


class Symbol(NamedTuple):
    """`position` is a place among the extents and then the integers that holds its value."""

    position: int
    low: int
    high: int


class Pattern:
    """`numbers` has sizes and changing literals where the samples differ. The newest is last."""

    def __init__(self, samples: Sequence[Numbers]) -> None:
        extents, integers, literals = (
            list(zip(*part, strict=True)) for part in zip(*samples, strict=True)
        )
        fit = _Fit(extents, integers)
        changing: dict[Column, Any] = {}
        for position, column in enumerate(literals):
            is_fixed = len(set(column)) == 1
            changing.setdefault(column, column[0] if is_fixed else ChangingLiteral(position))
        self.symbols = fit.symbols
        self.numbers = Numbers(
            [fit.extents[column] for column in extents],
            [fit.integers[column] for column in integers],
            [changing[column] for column in literals],
        )
        whole = [*self.numbers.extents, *self.numbers.integers]
        self._distinct = list(dict.fromkeys(whole))
        self._choices = list(map({x: n for n, x in enumerate(self._distinct)}.__getitem__, whole))

    def match(self, numbers: Numbers) -> Callable[[Any], Any] | None:
        """What gives a size its value, if the symbols are in range and give just these numbers."""
        whole = [*numbers.extents, *numbers.integers]
        values = [whole[symbol.position] for symbol in self.symbols]
        if not all(s.low <= n <= s.high for s, n in zip(self.symbols, values, strict=True)):
            return None

        def evaluated(size: Any) -> Any:
            return sizes.replaced(size, lambda symbol: values[symbol.operands])

        distinct = list(map(evaluated, self._distinct))
        literals = [
            numbers.literals[x.position] if isinstance(x, ChangingLiteral) else x
            for x in self.numbers.literals
        ]
        is_same = whole == [distinct[n] for n in self._choices]
        return evaluated if is_same and literals == list(numbers.literals) else None


class _Fit:
    """The smallest extent that nothing explains becomes a symbol, so the others are multiples."""

    def __init__(self, extents: Sequence[Column], integers: Sequence[Column]) -> None:
        self.symbols: list[Symbol] = []
        # The symbols, and the extents that are no product of others.
        self._bases: list[tuple[Column, Any]] = []
        self.extents: dict[Column, Any] = {}
        self.integers: dict[Column, Any] = {}
        for column in sorted(dict.fromkeys(extents), key=sum):
            size = self._explained(column, lowest=1)
            self.extents[column] = size or self._symbol(column, extents.index(column), 2)
        for column in dict.fromkeys(integers):
            size = self.extents.get(column) or self._explained(column, lowest=-math.inf)
            if size is None:
                low = 1 if min(column) > 0 else -_bound(column)
                size = self._symbol(column, len(extents) + integers.index(column), low)
            self.integers[column] = size

    def _symbol(self, column: Column, position: int, low: int) -> Any:
        if len(self.symbols) == _MOST_SYMBOLS:
            raise sizes.UndecidedError(f"more than {_MOST_SYMBOLS} sizes change independently")
        # A power of two, so that other runs of the program find their kernels in the cache.
        usual = 1 << round(math.log2(max(sum(column) / len(column), column[-1] / 2, low, 1)))
        usual = max(usual, _GROWING_USUAL) if _is_growing(column) else usual
        size = sizes.symbol(len(self.symbols), low, _bound(column), usual)
        self.symbols.append(Symbol(position, low, _bound(column)))
        self._bases.append((column, size))
        return size

    def _explained(self, column: Column, lowest: float) -> Any:
        """A multiple of a candidate if there is one, else that plus a constant, else None."""
        if len(set(column)) == 1:
            return column[0]
        for is_shifted in (False, True):
            for known, size in self._candidates():
                line = _line_through(known, column)
                if line is None or bool(line[1]) != is_shifted:
                    continue
                fitted = size * line[0] + line[1]
                if sizes.smallest(fitted) >= lowest:
                    if is_shifted and lowest > 0:
                        self._bases.append((column, fitted))
                    return fitted
        return None

    def _candidates(self) -> Iterator[tuple[Column, Any]]:
        for count in (1, 2, 3):
            for chosen in itertools.combinations_with_replacement(self._bases, count):
                columns, factors = zip(*chosen, strict=True)
                yield tuple(map(math.prod, zip(*columns, strict=True))), math.prod(factors)
        for (a, first), (b, second) in itertools.combinations(self._bases, 2):
            for sign in (1, -1):
                yield tuple(x + sign * y for x, y in zip(a, b, strict=True)), first + sign * second


def _bound(column: Column) -> int:
    lowest = _GROWING_BOUND if _is_growing(column) else _LOWEST_BOUND
    return max(_HEADROOM << int(max(map(abs, column)) - 1).bit_length(), lowest)


def _is_growing(column: Column) -> bool:
    return all(b == a + 1 for a, b in itertools.pairwise(column[-4:]))


def _line_through(xs: Column, ys: Column) -> tuple[int, int] | None:
    """The whole slope and intercept of the line through the points, if there is one."""
    points = list(zip(xs, ys, strict=True))
    (x0, y0), (x1, y1) = min(points), max(points)
    if x0 == x1:
        return None
    slope = (y1 - y0) // (x1 - x0)
    intercept = y0 - slope * x0
    return (slope, intercept) if all(y == slope * x + intercept for x, y in points) else None
