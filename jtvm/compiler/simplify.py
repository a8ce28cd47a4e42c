"""Builds the compiler's own graph: equal nodes are one node, and chains of views are one view.

It has fewer operators than the user's. A broadcast is a reindex, a concat is a chain of scatters,
and a scatter that can be inverted is a gather. Arguments are numbered across the whole plan.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from jtvm.compiler import products, rounding, views
from jtvm.compiler.inversion import Inverse, invert
from jtvm.compiler.passes import Passes
from jtvm.compiler.policy import Policy
from jtvm.compiler.products import MULTIPLY
from jtvm.compiler.views import plain_view, size_of, typical_size
from jtvm.graph import elementwise as ew
from jtvm.graph import indexing, shapes, sources
from jtvm.graph.along import AlongAxis, Scan
from jtvm.graph.elementwise import Elementwise
from jtvm.graph.indexing import IndexMap, Reindex
from jtvm.graph.node import Node, Op
from jtvm.graph.shapes import Reshape
from jtvm.graph.sources import Constant, Index, is_literal
from jtvm.ir.dtypes import FLOATS, HALVES, Number, Shape, identity_of
from jtvm.ir.expr import FALSE, TRUE
from jtvm.ir.kernel import ASSIGN
from jtvm.ir.sizes import largest, surely_at_most

# A float32 element that takes this many terms, one after another, would drift.
_MOST_FLOAT32_COLLISIONS = 1 << 16
_MOST_ON_AVERAGE = 256
_FEWEST_SLICES = 6


@dataclass(frozen=True, eq=False)
class Unwritten(Op):
    """A base that the scatters into it cover completely."""


UNWRITTEN = Unwritten()


class Graph:
    """Makes nodes, in an order in which they can be computed. It must run under `no_grad`."""

    def __init__(self, passes: Passes, policy: Policy) -> None:
        self._passes = passes
        self.policy = policy
        self._nodes: dict[Hashable, Node] = {}
        # Nodes that are stored whatever reads them, so that no rule looks through them.
        self.pinned: set[Node] = set()
        # The zero-padded copies that contractions read, each with the axes that windows slide on.
        self.padded: dict[Node, tuple[int, ...]] = {}
        # The casts that a library's call ends with.
        self.rounded_sums: set[Node] = set()
        # Nodes that are zero but for a small slice, each with that slice and its place.
        self.slices: dict[Node, tuple[Node, IndexMap]] = {}

    def _unique(self, node: Node) -> Node:
        if not self._passes.simplify:
            return node
        return self._nodes.setdefault((node.op, node.inputs, node.args), node)

    def literal(self, value: Number, shape: Shape, dtype: str) -> Node:
        return self._unique(sources.literal(value, shape, dtype))

    def scalar(self, slot: int, shape: Shape, dtype: str) -> Node:
        return self._unique(sources.constant(slot, shape, dtype))

    def index(self, op: Index, extras: tuple[Node, ...]) -> Node:
        return self._unique(Node(op, extras, op.shape, op.dtype))

    def _is_constant(self, node: Node) -> bool:
        return isinstance(node.op, Constant) and node not in self.pinned

    def constant_as(self, node: Node, shape: Shape) -> Node:
        assert isinstance(node.op, Constant)
        if node.op.value is None:
            return self.scalar(node.args[0], shape, node.dtype)
        return self.literal(node.op.value, shape, node.dtype)

    def copy(self, x: Node) -> Node:
        """A node that is merged with no other, and so can have a buffer of its own."""
        return ew.unary("copy", x)

    def elementwise(self, op: Elementwise, inputs: tuple[Node, ...], dtype: str) -> Node:
        if op is MULTIPLY:
            for one, other in (inputs, inputs[::-1]):
                if is_literal(one, 1):
                    return other
        if op.name == "copy":
            return inputs[0]
        is_rounding = op.name == "cast" and dtype in HALVES and self.policy.calls_libraries
        if (
            is_rounding
            and self._passes.products
            and (x := rounding.rounded(self, inputs[0], dtype))
        ):
            return x
        varying = [source for source in inputs if not self._is_constant(source)]
        if len(varying) == 1 and (view := self._repeating_view(varying[0])):
            (small,) = varying[0].inputs
            operands = (
                small if x is varying[0] else self.constant_as(x, small.shape) for x in inputs
            )
            return self.view(self.elementwise(op, tuple(operands), dtype), view.map)
        return self._unique(Node(op, inputs, inputs[0].shape, dtype))

    def _repeating_view(self, node: Node) -> Reindex | None:
        """A function of such a view is cheaper before it, where it hides no contraction."""
        view = plain_view(node)
        if view is None or view.map.valid != TRUE or node in self.pinned:
            return None
        return view if typical_size(node) > typical_size(node.inputs[0]) else None

    def cast(self, x: Node, dtype: str) -> Node:
        node = ew.cast(x, dtype)
        return x if node is x else self._unique(node)

    def reshape(self, x: Node, shape: Shape) -> Node:
        if x.shape == shape:
            return x
        if self._is_constant(x):
            return self.constant_as(x, shape)
        if isinstance(x.op, Reshape) and x not in self.pinned:
            return self.reshape(x.inputs[0], shape)
        return self._unique(shapes.reshape(x, shape))

    def view(
        self, x: Node, mapping: IndexMap, fill: Number = 0, extras: tuple[Node, ...] = ()
    ) -> Node:
        if not extras and mapping.valid == TRUE:
            if self._is_constant(x):
                return self.constant_as(x, mapping.domain)
            if views.is_reshape(mapping):
                return self.reshape(x, mapping.domain)
            return self.composed(x, mapping)
        return self._unique(indexing.reindex(x, mapping, fill, extras))

    def composed(self, x: Node, mapping: IndexMap) -> Node:
        """`x` through a map that is valid everywhere: a single view, if `x` is one."""
        if self._passes.simplify and (inner := plain_view(x)) and x not in self.pinned:
            both = views.through(mapping.indices, mapping.domain, inner.map)
            if views.text_length(both) <= views.LONGEST_INDEX_TEXT:
                return self.view(x.inputs[0], both, inner.fill)
        return self._unique(indexing.reindex(x, mapping))

    def reduce(self, combine: str, x: Node, axes: Sequence[int], shape: Shape) -> Node:
        axes = tuple(n for n in axes if x.shape[n] != 1)
        if not axes:
            return self.reshape(x, shape)
        if size_of(x) == 0:
            return self.literal(identity_of(combine, x.dtype), shape, x.dtype)
        is_rewritten = combine == "add" and self._passes.products
        total = products.contracted(self, x, axes) if is_rewritten else None
        return self.reshape(total or self.fold(combine, x, axes), shape)

    def fold(self, combine: str, x: Node, axes: tuple[int, ...]) -> Node:
        return self._unique(shapes.reduce(combine, x, axes, shapes.without(x.shape, axes)))

    def along(self, op: AlongAxis, x: Node, dtype: str) -> Node:
        if x.shape[op.axis] == 1:
            return x if isinstance(op, Scan) else self.literal(0, x.shape, dtype)
        return self._unique(Node(op, (x,), x.shape, dtype))

    def scatter(
        self, combine: str, base: Node, values: Node, mapping: IndexMap, extras: tuple[Node, ...]
    ) -> Node:
        if size_of(values) == 0 or mapping.valid == FALSE:
            return base
        may_invert = self._passes.inversion and combine != ASSIGN and not extras
        if may_invert and (inverse := invert(mapping)):
            gathered = self._gathered(combine, values, inverse)
            if is_literal(base, identity_of(combine, base.dtype)):
                is_small = typical_size(values) * _FEWEST_SLICES <= typical_size(base)
                if combine == "add" and is_small and not views.colliding_axes(mapping):
                    self.slices[gathered] = values, mapping
                return gathered
            return self.elementwise(ew.BINARY[combine], (base, gathered), base.dtype)
        dtype = _scatter_dtype(combine, mapping, base.dtype)
        operands = self.cast(base, dtype), self.cast(values, dtype)
        result = indexing.scatter(combine, operands[0], operands[1], mapping, extras)
        return self.cast(self._unique(result), base.dtype)

    def concat(self, pieces: Sequence[Node], places: Sequence[IndexMap]) -> Node:
        key = (UNWRITTEN, tuple(pieces), tuple(places))
        if key not in self._nodes:
            whole = Node(UNWRITTEN, (), places[0].target, pieces[0].dtype)
            for piece, place in zip(pieces, places, strict=True):
                whole = self.scatter(ASSIGN, whole, piece, place, ())
            self._nodes[key] = whole
        return self._nodes[key]

    def _gathered(self, combine: str, values: Node, inverse: Inverse) -> Node:
        gather, kept = inverse.gather, inverse.kept
        folded = None
        if self._passes.products and combine == "add" and math.prod(gather.domain[kept:]) != 1:
            folded = products.gathered_sum(self, values, inverse)
        if folded is None:
            terms = self.view(values, gather, identity_of(combine, values.dtype))
            axes = range(kept, len(terms.shape))
            folded = self.reduce(combine, terms, axes, gather.domain[:kept])
        return self.view(folded, inverse.crop)


def _scatter_dtype(combine: str, mapping: IndexMap, dtype: str) -> str:
    """What a scatter accumulates in."""
    if combine == ASSIGN or dtype not in FLOATS:
        return dtype
    collisions = math.prod(mapping.domain[n] for n in views.colliding_axes(mapping))
    is_sparse = surely_at_most(
        math.prod(mapping.domain), _MOST_ON_AVERAGE * math.prod(mapping.target)
    )
    if combine == "add" and not (is_sparse and largest(collisions) <= _MOST_FLOAT32_COLLISIONS):
        return "float64"
    return "float32" if dtype in HALVES else dtype
