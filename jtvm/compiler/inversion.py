"""Turns the map of a scatter into that of a gather, where its indices can be solved for.

That is what makes the input gradient of a convolution a convolution, and what lets the gradients
of slices, transposes and pooling fuse with their neighbours.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

from jtvm.graph.indexing import IndexMap, index_map
from jtvm.graph.sources import OP_CACHE_SIZE
from jtvm.ir import expr
from jtvm.ir.expr import Expr
from jtvm.ir.integers import ceil_div
from jtvm.ir.sizes import surely_at_most, typical


@dataclass(frozen=True)
class Inverse:
    """Gather the values by `gather`, fold all but its first `kept` axes, and view that by `crop`.

    The kept axes are the target's, except that one under a strided window is split into quotient
    and remainder: each remainder has its own taps, so no work is spent on the gaps of the stride.
    """

    gather: IndexMap
    kept: int
    crop: IndexMap

    @property
    def has_windows(self) -> bool:
        return self.kept > len(self.crop.domain)


@dataclass(frozen=True)
class _Term:
    """`factor * axis`. A factor that was negative is made positive by flipping the axis."""

    axis: int
    extent: int
    factor: int
    flipped: bool

    @property
    def reach(self) -> int:
        return self.factor * (self.extent - 1)


def _linear(index: Expr) -> tuple[list[_Term], Expr] | None:
    """The terms, largest factor first, and the rest of the index, which has no axes."""
    terms, rest = [], index
    for atom, factor in index.terms.items():
        if atom.op == "axis":
            term = _Term(atom.data[0], atom.data[1], abs(factor), factor < 0)
            terms.append(term)
            rest = rest - Expr({atom: factor}) - (term.reach if term.flipped else 0)
        elif atom.op != "arg":
            return None
    return sorted(terms, key=lambda term: (-typical(term.factor), -typical(term.extent))), rest


def _overlaps(terms: list[_Term]) -> bool:
    reaches = (sum(b.reach for b in terms[n + 1 :]) for n in range(len(terms)))
    return not all(surely_at_most(n + 1, a.factor) for n, a in zip(reaches, terms, strict=True))


def _may_be_window(terms: list[_Term]) -> bool:
    return len(terms) == 2 and all(isinstance(term.factor, int) for term in terms)


def _window(terms: list[_Term]) -> tuple[_Term, _Term]:
    """The position of a window, and the tap within it, which is the shorter loop to fold."""
    first, second = terms
    taps = [
        ceil_div(a.extent * math.gcd(a.factor, b.factor), b.factor) for a, b in (terms, terms[::-1])
    ]
    return (first, second) if typical(taps[1]) <= typical(taps[0]) else (second, first)


class _Solver:
    def __init__(self, kept: int) -> None:
        self.extents = [0] * kept
        self.solutions: dict[int, Expr] = {}
        self.conditions: list[Expr] = []

    def folded_axis(self, extent: int) -> Expr:
        self.extents.append(extent)
        return expr.axis(len(self.extents) - 1, extent)

    def kept_axis(self, number: int, extent: int) -> Expr:
        self.extents[number] = extent
        return expr.axis(number, extent)

    def _solved(self, term: _Term, value: Expr) -> None:
        self.solutions[term.axis] = term.extent - 1 - value if term.flipped else value

    def digits(self, terms: list[_Term], remainder: Expr) -> None:
        for term in terms:
            self._solved(term, remainder // term.factor)
            remainder = remainder % term.factor
        self.conditions.append(expr.equal(remainder, expr.ZERO))

    def window(self, position: _Term, tap: _Term, quotient: Expr, remainder: Expr) -> None:
        """Solve `stride * position + dilation * tap == stride * quotient + remainder`."""
        stride, dilation = position.factor, tap.factor
        common = math.gcd(stride, dilation)
        period = stride // common
        first_tap = remainder // common * pow(dilation // common, -1, period) % period
        step = self.folded_axis(ceil_div(tap.extent, period))
        self._solved(tap, first_tap + step * period)
        shift = (remainder - first_tap * dilation) // stride
        self._solved(position, quotient + shift - step * (dilation // common))
        self.conditions.append(expr.equal(remainder % common, expr.ZERO))


@lru_cache(OP_CACHE_SIZE)
def invert(mapping: IndexMap) -> Inverse | None:
    """None unless each index is linear, in axes of its own, with at most two that overlap."""
    forms = [form for index in mapping.indices if (form := _linear(index))]
    used = [term.axis for terms, _ in forms for term in terms]
    if len(forms) < len(mapping.indices) or len(used) != len(set(used)):
        return None
    if any(_overlaps(terms) and not _may_be_window(terms) for terms, _ in forms):
        return None
    windows = [_window(terms) if _overlaps(terms) else None for terms, _ in forms]
    solver = _Solver(len(forms) + sum(window is not None for window in windows))
    kept = len(solver.extents)
    crop: list[Expr] = []
    targets = zip(expr.axes_of(mapping.target), mapping.target, strict=True)
    for (terms, rest), window, (target, size) in zip(forms, windows, targets, strict=True):
        if window is None:
            solver.digits(terms, solver.kept_axis(len(crop), size) - rest)
            crop.append(target)
        else:
            stride = window[0].factor
            quotient = solver.kept_axis(len(crop), ceil_div(size, stride))
            solver.window(*window, quotient, solver.kept_axis(len(crop) + 1, stride) - rest)
            crop += [target // stride, target % stride]
    for axis, extent in enumerate(mapping.domain):
        if axis not in solver.solutions:
            solver.solutions[axis] = solver.folded_axis(extent)

    # That the indices are inside the target needs no saying: only its positions are computed.
    implied = set(expr.conjuncts(expr.inside(mapping.indices, mapping.target)))
    indices = tuple(solver.solutions[axis] for axis in range(len(mapping.domain)))
    further = [c.substitute(indices) for c in expr.conjuncts(mapping.valid) if c not in implied]
    domain = tuple(solver.extents)
    return Inverse(
        index_map(domain, mapping.domain, indices, expr.all_of(solver.conditions + further)),
        kept,
        index_map(mapping.target, domain[:kept], tuple(crop)),
    )
