"""Rewrites long sums, such as the gradients that an unrolled loop adds up, one for each turn.

Shallow products of one kind become one deep product of their stacked operands. Slices that are
padded with zeros are added in place, or else each turn would cost as much as the whole tensor.
Small sums, such as a bias's gradients, become one sum too, whose kernel fits any number of turns.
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
from jtvm.graph.shapes import Reduce
from jtvm.ir import expr
from jtvm.ir.expr import TRUE

_ADD = ew.BINARY["add"]
_FEWEST_TERMS = 6
_MOST_STACKED = 1 << 18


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
        kind = "slice" if term in graph.slices else _kind_of_product(graph, term)
        kinds[kind or _kind_of_sum(term)].append(term)
    many = {kind: alike for kind, alike in kinds.items() if kind and len(alike) >= _FEWEST_TERMS}
    if not many:
        return None
    slices = many.pop("slice", [])
    whole = [(_one_sum if _kind_of_sum(x[0]) else _one_product)(graph, x) for x in many.values()]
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


def _kind_of_sum(term: Node) -> Hashable:
    """Equal for plain sums of small tensors of one shape."""
    if not isinstance(term.op, Reduce) or term.op.combine != "add":
        return None
    (source,) = term.inputs
    is_small = typical_size(source) <= _MOST_STACKED and source.dtype == term.dtype
    is_product = source.op is MULTIPLY and all(map(plain_view, source.inputs))
    return (term.op.axes, source.shape) if is_small and not is_product else None


def _stacked(graph: Graph, pieces: Sequence[Node]) -> Node:
    shape = pieces[0].shape
    places = [indexing.band((len(pieces), *shape), 0, n, 1) for n in range(len(pieces))]
    return graph.concat([graph.reshape(piece, (1, *shape)) for piece in pieces], places)


def _one_sum(graph: Graph, terms: Sequence[Node]) -> Node:
    first = terms[0]
    assert isinstance(first.op, Reduce)
    stack = _stacked(graph, [term.inputs[0] for term in terms])
    return graph.reduce("add", stack, [0, *(n + 1 for n in first.op.axes)], first.shape)


def _one_product(graph: Graph, terms: Sequence[Node]) -> Node:
    sums: list[SumOfProducts] = []
    sums += filter(None, (products.as_sum_of_products(graph, term) for term in terms))
    count, first = len(sums), sums[0]
    domain = (count, *first.product.shape)
    turn, *axes = expr.axes_of(domain)
    factors = []
    for n, mapping in enumerate(first.maps):
        target = (count, *mapping.target)
        stack = _stacked(graph, [s.product.inputs[n].inputs[0] for s in sums])
        indices = (turn, *(index.substitute(axes) for index in mapping.indices))
        factors.append(graph.view(stack, indexing.index_map(domain, target, indices)))
    product = graph.elementwise(MULTIPLY, tuple(factors), first.product.dtype)
    return graph.reduce("add", product, [0, *(n + 1 for n in first.axes)], terms[0].shape)
