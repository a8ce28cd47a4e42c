"""Rewrites long sums, such as the gradients that an unrolled loop adds up, one for each turn.

Shallow products of one kind become one deep product of their stacked operands. Slices that are
padded with zeros are added in place, or else each turn would cost as much as the whole tensor.
"""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence

from jtvm.compiler import products
from jtvm.compiler.products import MULTIPLY, SumOfProducts
from jtvm.compiler.simplify import Graph
from jtvm.compiler.views import plain_view, typical_size
from jtvm.graph import elementwise as ew
from jtvm.graph import indexing
from jtvm.graph.node import Node
from jtvm.ir import expr
from jtvm.ir.expr import TRUE

_ADD = ew.BINARY["add"]
_FEWEST_TERMS = 6


def long_sums(pending: Sequence[Node], kept: Collection[Node]) -> dict[Node, list[Node]]:
    """The last node of each chain of additions, with the terms. Nothing else reads its links."""
    readers = Counter(source for node in pending for source in node.inputs)
    sums: dict[Node, list[Node]] = {}
    for node in pending:
        if node.op is _ADD and node.dtype in ("float32", "float64"):
            first, second = node.inputs
            is_link = first in sums and readers[first] == 1 and first not in kept
            sums[node] = terms = sums.pop(first) if is_link else [first]
            terms.append(second)
    return {
        node: terms
        for node, terms in sums.items()
        if len(terms) >= _FEWEST_TERMS and all(readers[x] == 1 and x not in kept for x in terms[1:])
    }


def rewritten_sum(graph: Graph, terms: Sequence[Node]) -> Node | None:
    """The sum of the compiler's nodes, if there is a better way than one after another."""
    shape, dtype = terms[0].shape, terms[0].dtype
    kinds: defaultdict[Hashable, list[Node]] = defaultdict(list)
    for term in terms:
        kinds["slice" if term in graph.slices else _kind_of_product(graph, term)].append(term)
    many = {kind: alike for kind, alike in kinds.items() if kind and len(alike) >= _FEWEST_TERMS}
    if not many:
        return None
    slices = many.pop("slice", [])
    whole = [_one_product(graph, alike) for alike in many.values()]
    merged = {*slices, *(term for alike in many.values() for term in alike)}
    whole += (term for term in terms if term not in merged)

    def add(a: Node, b: Node) -> Node:
        return graph.elementwise(_ADD, (a, b), dtype)

    total = functools.reduce(add, whole) if whole else graph.literal(0, shape, dtype)
    for term in slices:
        total = indexing.scatter("add", total, *graph.slices[term], ())
    return total


def _kind_of_product(graph: Graph, term: Node) -> Hashable:
    """Equal for products that differ only in their operands, which are smaller than the result."""
    inner = products.as_sum_of_products(graph, term)
    if inner is None or not inner.is_contraction:
        return None
    factors = inner.product.inputs
    if any(view is None or view.map.valid != TRUE for view in map(plain_view, factors)):
        return None
    if sum(typical_size(factor.inputs[0]) for factor in factors) > typical_size(term):
        return None
    return inner.axes, *(factor.op for factor in factors)


def _one_product(graph: Graph, terms: Sequence[Node]) -> Node:
    sums: list[SumOfProducts] = []
    sums += filter(None, (products.as_sum_of_products(graph, term) for term in terms))
    count, first = len(sums), sums[0]
    domain = (count, *first.product.shape)
    turn, *axes = expr.axes_of(domain)
    factors = []
    for n, mapping in enumerate(first.maps):
        target = (count, *mapping.target)
        pieces = [graph.reshape(s.product.inputs[n].inputs[0], (1, *mapping.target)) for s in sums]
        stack = graph.concat(pieces, [indexing.band(target, 0, k, 1) for k in range(count)])
        indices = (turn, *(index.substitute(axes) for index in mapping.indices))
        factors.append(graph.view(stack, indexing.index_map(domain, target, indices)))
    product = graph.elementwise(MULTIPLY, tuple(factors), first.product.dtype)
    return graph.reduce("add", product, [0, *(n + 1 for n in first.axes)], terms[0].shape)
