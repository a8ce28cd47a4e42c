"""Recognises a batch of matrix products. Its loops stay apart, as only memory says which merge."""

from __future__ import annotations

from typing import NamedTuple

from jtvm.schedules.patterns.matmul import repeats_elements, transposition
from jtvm.schedules.patterns.roles import Loops
from jtvm.schedules.patterns.terms import Factor, Terms

# A library gives each product of a batch a block of threads, which so few terms cannot keep busy.
_MOST_TINY_TERMS = 512
_MOST_TINY_PRODUCTS = 1024


class Products(NamedTuple):
    """`a` changes along all loops but the `columns`, and `b` along all but the `rows`."""

    a: Factor
    b: Factor
    batch: Loops
    rows: Loops
    depth: Loops
    columns: Loops
    traits: tuple[tuple[str, str], ...]


def find_products(terms: Terms) -> Products | None:
    kernel, (first, second) = terms.kernel, terms.factors
    kept, depth = set(kernel.kept), kernel.reduced
    shared = first.axes & second.axes
    if terms.mask or not depth or not shared >= set(depth) or not kept <= first.axes | second.axes:
        return None
    if shared in (first.axes, second.axes) or any(_is_inflated(terms, x) for x in terms.factors):
        return None
    a, b = sorted(terms.factors, key=lambda factor: max(factor.axes - shared))
    batch, rows, columns = (
        tuple(sorted(loops)) for loops in (shared & kept, a.axes - shared, b.axes - shared)
    )
    is_tiny = kernel.volume(rows + depth + columns) <= _MOST_TINY_TERMS
    if is_tiny and kernel.volume(batch) > _MOST_TINY_PRODUCTS:
        return None
    traits = (
        ("Trans_a", transposition(terms, a, rows[-1], depth[-1])),
        ("Trans_b", transposition(terms, b, depth[-1], columns[-1])),
    )
    return Products(a, b, batch, rows, depth, columns, traits)


def _is_inflated(terms: Terms, factor: Factor) -> bool:
    """Rows that are looked up in a small table are no larger than a program expects them to be."""
    is_looked_up = any("value(" in load.offset.text for load in factor.loads)
    return not is_looked_up and repeats_elements(terms, factor)
