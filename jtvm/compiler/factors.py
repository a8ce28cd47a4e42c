"""Gives each factor of a contraction memory of its own, which is all that a library can read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from jtvm.compiler import views
from jtvm.compiler.products import MULTIPLY, as_sum_of_products
from jtvm.compiler.rounding import is_widening
from jtvm.compiler.simplify import Graph
from jtvm.compiler.views import plain_view
from jtvm.graph.elementwise import Elementwise
from jtvm.graph.indexing import IndexMap
from jtvm.graph.node import Node
from jtvm.graph.shapes import Reduce, Reshape
from jtvm.graph.sources import Constant, Index
from jtvm.ir.dtypes import FLOATS

_DEEPEST_FORMULA = 3
# A larger one, such as the distances of all pairs of points, is worth not storing.
_LARGEST_COMPUTED = 1 << 20


def _can_contract(first: IndexMap, second: IndexMap) -> bool:
    """Whether two views share an axis, and each has one to itself."""
    a, b = views.used_axes(first), views.used_axes(second)
    return bool(a & b and a - b and b - a)


def _is_uniform(node: Node, depth: int = _DEEPEST_FORMULA) -> bool:
    if isinstance(node.op, Elementwise):
        return depth > 0 and all(_is_uniform(source, depth - 1) for source in node.inputs)
    view = plain_view(node)
    return isinstance(node.op, Constant) or bool(view and not views.used_axes(view.map))


class UniformFactors:
    """A factor with one value, as the gradient of a sum has, loses its axes when it is simplified.

    So its broadcast is kept here, by the user's node, until a product shows what it is for.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._broadcasts: dict[Node, tuple[Node, IndexMap]] = {}
        self._stored: dict[Node, Node] = {}

    def note_broadcast(self, node: Node, source: Node, mapping: IndexMap) -> None:
        if self._graph.policy.calls_libraries and _is_uniform(source):
            self._broadcasts[node] = source, mapping
        else:
            # A macro's nodes come again at each call.
            self._broadcasts.pop(node, None)

    def inputs_for(self, node: Node, inputs: tuple[Node, ...]) -> tuple[Node, ...]:
        """`inputs` are the translations of the node's."""
        if not (self._broadcasts and node.op is MULTIPLY and node.dtype in FLOATS):
            return inputs
        pairs = [(self._broadcasts.get(own), x) for own, x in zip(node.inputs, inputs, strict=True)]
        a, b = (kept[1] if kept else (view := plain_view(x)) and view.map for kept, x in pairs)
        if not (a and b and _can_contract(a, b)):
            return inputs
        return tuple(
            self._graph.view(self._in_memory(kept[0]), kept[1]) if kept else x for kept, x in pairs
        )

    def _in_memory(self, source: Node) -> Node:
        if is_widening(source):
            return self._graph.cast(self._in_memory(source.inputs[0]), source.dtype)
        if source not in self._stored:
            self._stored[source] = self._graph.copy(source)
            self._graph.pinned.add(self._stored[source])
        return self._stored[source]


def computed_factors(graph: Graph, nodes: Sequence[Node]) -> Iterator[Node]:
    """The formulas, such as random numbers, that the contractions among the nodes multiply."""
    for node in nodes:
        is_sum = isinstance(node.op, Reduce) and node.op.combine == "add" and node.dtype in FLOATS
        total = as_sum_of_products(graph, node.inputs[0]) if is_sum else None
        if total and not total.axes and _can_contract(*total.maps):
            for factor in total.product.inputs:
                source = factor.inputs[0]
                while isinstance(source.op, Reshape) or is_widening(source):
                    (source,) = source.inputs
                is_small = views.typical_size(source) <= _LARGEST_COMPUTED
                if is_small and isinstance(source.op, Elementwise | Index):
                    yield source
