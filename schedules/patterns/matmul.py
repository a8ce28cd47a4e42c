"""Recognises a product of two matrices, whose rows, depth and columns may each be several loops."""

from __future__ import annotations

from jtvm.ir import expr
from jtvm.schedules.loops import memory_order
from jtvm.schedules.patterns.operations import Input, Match, Matmul
from jtvm.schedules.patterns.terms import Factor, Terms


def find_matmul(terms: Terms) -> Match | None:
    kernel, extents = terms.kernel, terms.extents
    kept, reduced = set(kernel.kept), set(kernel.reduced)
    if terms.mask or not all(factor.axes > reduced for factor in terms.factors):
        return None
    a, b = sorted(terms.factors, key=lambda factor: min(factor.axes & kept))
    if a.axes & b.axes != reduced or a.axes | b.axes != kept | reduced:
        return None
    if repeats_elements(terms, a) or repeats_elements(terms, b):
        return None
    # In the order of memory, loops are the most likely to walk it as one.
    larger = max(a, b, key=lambda factor: kernel.volume(factor.axes))
    rows, depth, columns = (
        memory_order(kernel, sorted(loops), [factor.loads[0].offset])
        for loops, factor in ((a.axes & kept, a), (reduced, larger), (b.axes & kept, b))
    )
    i, k, j = (expr.position_among(loops, extents) for loops in (rows, depth, columns))
    return Match(
        Matmul(terms.dtype, *map(kernel.volume, (rows, depth, columns))),
        (Input(extents, (i, k), a.values), Input(extents, (k, j), b.values)),
        terms.fold,
        (i, j),
        (
            ("Trans_a", transposition(terms, a, rows[-1], depth[-1])),
            ("Trans_b", transposition(terms, b, depth[-1], columns[-1])),
        ),
    )


def repeats_elements(terms: Terms, factor: Factor) -> bool:
    """Windows that overlap would make a matrix that is many times the size of its source."""
    sizes = (terms.kernel.operands[load.operand].size or 0 for load in factor.loads)
    return terms.kernel.volume(factor.axes) > 2 * max(sizes)


def transposition(terms: Terms, factor: Factor, outer: int, inner: int) -> str:
    load = factor.loads[0]
    first, second = (terms.rank_in(load, load.offset.stride(n) or 0) for n in (outer, inner))
    return "T" if first < second else "N"
