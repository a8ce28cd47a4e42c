"""Multiplies small squares of vectors by a constant matrix from both sides."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jtvm.schedules.cpu.program import Frame
from jtvm.schedules.cpu.winograd.matrices import Matrix
from jtvm.schedules.numbers import multiply_add, number
from jtvm.schedules.tir import Integer, PrimExpr, load, tirx

# Both take a row and a column of the square, and the first element of a vector.
Read = Callable[[Integer, Integer, Integer], PrimExpr]
Write = Callable[[Integer, Integer, Integer, PrimExpr], None]

_LARGEST_SIDE = 6


class Transform:
    """Each element of a square is a run of up to `length` floats."""

    def __init__(self, frame: Frame, lanes: int, length: int) -> None:
        self._builder, self._lanes = frame.builder, lanes
        # Runs whose length is a power of two would all fall into the same sets of the cache.
        self._pitch = length + 16
        self._halfway = frame.scratch("float32", _LARGEST_SIDE**2 * self._pitch)

    def apply(self, matrix: Matrix, vectors: Integer, read: Read, write: Write) -> None:
        """`matrix @ square @ matrix.T`: first down each column, and then along each row."""
        builder, lanes, side = self._builder, self._lanes, len(matrix[0])

        def place(row: Integer, column: Integer, first: Integer) -> PrimExpr:
            return (row * side + column) * self._pitch + first + builder.lane

        with builder.loop(0, side) as column, builder.loop(0, vectors) as vector:
            first = builder.let(vector * lanes)
            line = self._times(matrix, [read(row, column, first) for row in range(side)])
            for row, value in enumerate(line):
                builder.store(self._halfway, place(row, column, first), value, lanes)
        with builder.loop(0, len(matrix)) as row, builder.loop(0, vectors) as vector:
            first = builder.let(vector * lanes)
            halfway = [load(self._halfway, place(row, n, first)) for n in range(side)]
            for column, value in enumerate(self._times(matrix, halfway)):
                write(row, column, first, value)

    def _times(self, matrix: Matrix, line: Sequence[PrimExpr]) -> list[PrimExpr]:
        """The points come in pairs of opposite signs, which share half of their work."""
        line = list(map(self._keep, line))
        if len(matrix) < len(line):
            for n in range(1, len(line) - 1, 2):
                a, b = line[n : n + 2]
                line[n : n + 2] = self._keep(tirx.Add(a, b)), self._keep(tirx.Sub(a, b))
            return [self._sum(_for_pairs(row, i % 2), line) for i, row in enumerate(matrix)]
        results = [self._sum(matrix[0], line)]
        for row in matrix[1:-1:2]:
            even, odd = (self._sum(row[n::2], line[n::2]) for n in (0, 1))
            results += self._keep(tirx.Add(even, odd)), self._keep(tirx.Sub(even, odd))
        return [*results, self._sum(matrix[-1], line)]

    def _keep(self, value: PrimExpr) -> PrimExpr:
        return self._builder.let(value, self._lanes)

    def _sum(self, weights: Sequence[float], values: Sequence[PrimExpr]) -> PrimExpr:
        terms = [term for term in zip(weights, values, strict=True) if term[0]]
        (weight, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
        if weight != 1:
            total = tirx.Mul(number(weight, "float32"), total)
        for weight, value in rest:
            if abs(weight) == 1:
                total = (tirx.Add if weight > 0 else tirx.Sub)(total, value)
            else:
                total = multiply_add(number(weight, "float32"), value, total)
        return self._keep(total)


def _for_pairs(row: Sequence[float], is_odd: int) -> list[float]:
    """The weights for a line in which each pair has become its sum and its difference."""
    pairs = ((0.0, weight) if is_odd else (weight, 0.0) for weight in row[1:-1:2])
    return [row[0], *(weight for pair in pairs for weight in pair), row[-1]]
