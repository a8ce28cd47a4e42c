"""Builds the compiler's own graph: equal nodes are one node, and every rule keeps values exact.

It has fewer operators than the user's. A broadcast is a reindex, a concat is a chain of scatters,
and a scatter that can be inverted is a gather. Arguments are numbered across the whole plan.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from jtvm.compiler import views
from jtvm.compiler.inversion import Inverse, invert
from jtvm.graph import elementwise as ew
from jtvm.graph import indexing, shapes, sources
from jtvm.graph.elementwise import Elementwise
from jtvm.graph.indexing import IndexMap, Reindex, index_map
from jtvm.graph.node import Node, Op
from jtvm.graph.shapes import Reduce, Reshape
from jtvm.graph.sources import Constant, Index
from jtvm.ir import expr
from jtvm.ir.dtypes import HALVES, Number, Shape, identity_of
from jtvm.ir.expr import FALSE, TRUE
from jtvm.ir.kernel import ASSIGN

MULTIPLY = ew.BINARY["multiply"]


@dataclass(frozen=True, eq=False)
class Unwritten(Op):
    """A base that the scatters into it cover completely."""


UNWRITTEN = Unwritten()


def size_of(node: Node) -> int:
    return math.prod(node.shape)


def is_literal(node: Node, value: Number) -> bool:
    return isinstance(node.op, Constant) and node.op.value == value


def plain_view(node: Node) -> Reindex | None:
    """The node's operator, if it is a reindex that reads no extras."""
    return node.op if isinstance(node.op, Reindex) and len(node.inputs) == 1 else None


class Graph:
    """Makes nodes, in an order in which they can be computed. It must run under `no_grad`."""

    def __init__(self) -> None:
        self._nodes: dict[Hashable, Node] = {}
        # Nodes that are stored whatever reads them, so that no rule looks through them.
        self.pinned: set[Node] = set()
        # The zero-padded copies that contractions read, each with the axes that windows slide on.
        self.padded: dict[Node, tuple[int, ...]] = {}

    def _unique(self, node: Node) -> Node:
        return self._nodes.setdefault((node.op, node.inputs, node.args), node)

    def literal(self, value: Number, shape: Shape, dtype: str) -> Node:
        return self._unique(sources.literal(value, shape, dtype))

    def scalar(self, slot: int, shape: Shape, dtype: str) -> Node:
        return self._unique(sources.constant(slot, shape, dtype))

    def index(self, op: Index, extras: tuple[Node, ...]) -> Node:
        return self._unique(Node(op, extras, op.shape, op.dtype))

    def _reshaped_constant(self, node: Node, shape: Shape) -> Node | None:
        if not isinstance(node.op, Constant) or node in self.pinned:
            return None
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
        if len(inputs) == 1 and (view := self._repeating_view(inputs[0])):
            return self.view(self.elementwise(op, inputs[0].inputs, dtype), view.map)
        return self._unique(Node(op, inputs, inputs[0].shape, dtype))

    def _repeating_view(self, node: Node) -> Reindex | None:
        """A function of such a view is cheaper before it, where it hides no contraction."""
        view = plain_view(node)
        if view is None or view.map.valid != TRUE or node in self.pinned:
            return None
        return view if size_of(node) > size_of(node.inputs[0]) else None

    def cast(self, x: Node, dtype: str) -> Node:
        node = ew.cast(x, dtype)
        return x if node is x else self._unique(node)

    def reshape(self, x: Node, shape: Shape) -> Node:
        if x.shape == shape:
            return x
        if constant := self._reshaped_constant(x, shape):
            return constant
        if isinstance(x.op, Reshape) and x not in self.pinned:
            return self.reshape(x.inputs[0], shape)
        return self._unique(shapes.reshape(x, shape))

    def view(
        self, x: Node, mapping: IndexMap, fill: Number = 0, extras: tuple[Node, ...] = ()
    ) -> Node:
        if not extras and mapping.valid == TRUE:
            if constant := self._reshaped_constant(x, mapping.domain):
                return constant
            if views.is_reshape(mapping):
                return self.reshape(x, mapping.domain)
            if (inner := plain_view(x)) and x not in self.pinned:
                composed = views.through(mapping.indices, mapping.domain, inner.map)
                if views.text_length(composed) <= views.LONGEST_INDEX_TEXT:
                    return self.view(x.inputs[0], composed, inner.fill)
            fill = 0
        return self._unique(indexing.reindex(x, mapping, fill, extras))

    def reduce(self, combine: str, x: Node, axes: Sequence[int], shape: Shape) -> Node:
        axes = tuple(n for n in axes if x.shape[n] != 1)
        if not axes:
            return self.reshape(x, shape)
        if size_of(x) == 0:
            return self.literal(identity_of(combine, x.dtype), shape, x.dtype)
        if combine == "add":
            x = self._with_padded_factors(x, axes)
        kept = shapes.without(x.shape, axes)
        return self.reshape(self._unique(shapes.reduce(combine, x, axes, kept)), shape)

    def _with_padded_factors(self, x: Node, axes: tuple[int, ...]) -> Node:
        """If `x` is the product inside a contraction, its factors read padded copies, unguarded."""
        if x.op is not MULTIPLY or x in self.pinned:
            return x
        used = [views.used_axes(v.map) if (v := plain_view(f)) else None for f in x.inputs]
        if used[0] is None or used[1] is None:
            return x
        if not (used[0] - used[1] - set(axes) and used[1] - used[0] - set(axes)):
            return x
        a, b = x.inputs
        factors = self._unguarded(a, b.inputs[0]), self._unguarded(b, a.inputs[0])
        return self.elementwise(MULTIPLY, factors, x.dtype)

    def _unguarded(self, factor: Node, other: Node) -> Node:
        view, (source,) = factor.op, factor.inputs
        assert isinstance(view, Reindex)
        indices, target = view.map.indices, view.map.target
        if view.map.valid in (TRUE, FALSE) or view.map.valid != expr.inside(indices, target):
            return factor
        if factor in self.pinned or any(math.isinf(x.high - x.low) for x in indices):
            return factor
        # Reading a small factor under guards costs little, unless its windows overlap.
        if size_of(source) < size_of(other) and not any(map(views.slides, indices)):
            return factor
        windows = tuple(n for n, index in enumerate(indices) if len(index.axes) > 1)
        shape = tuple(int(x.high - x.low) + 1 for x in indices)
        if math.prod(shape) > size_of(factor):
            return factor
        shifted = tuple(
            axis + int(x.low) for axis, x in zip(expr.axes_of(shape), indices, strict=True)
        )
        padded = self.view(source, index_map(shape, target, shifted), view.fill)
        self.pinned.add(padded)
        self.padded[padded] = windows
        return self.view(
            padded, index_map(factor.shape, shape, tuple(x - int(x.low) for x in indices))
        )

    def scatter(
        self, combine: str, base: Node, values: Node, mapping: IndexMap, extras: tuple[Node, ...]
    ) -> Node:
        if size_of(values) == 0 or mapping.valid == FALSE:
            return base
        if combine != ASSIGN and not extras and (inverse := invert(mapping)):
            gathered = self._gathered(combine, values, inverse)
            if is_literal(base, identity_of(combine, base.dtype)):
                return gathered
            return self.elementwise(ew.BINARY[combine], (base, gathered), base.dtype)
        if combine != ASSIGN and base.dtype in HALVES:
            wide_base, wide_values = (self.cast(x, "float32") for x in (base, values))
            wide = self.scatter(combine, wide_base, wide_values, mapping, extras)
            return self.cast(wide, base.dtype)
        return self._unique(indexing.scatter(combine, base, values, mapping, extras))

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
        summed = self._summed_product(values) if combine == "add" else None
        if summed and math.prod(gather.domain[kept:]) > 1:
            terms = self._gathered_product(*summed, gather)
        else:
            terms = self.view(values, gather, identity_of(combine, values.dtype))
        folded = self.reduce(combine, terms, range(kept, len(terms.shape)), gather.domain[:kept])
        return self.view(folded, inverse.crop)

    def _summed_product(self, node: Node) -> tuple[Node, tuple[int, ...]] | None:
        """The product of two views that the node is, or is a sum of, and the axes of that sum."""
        axes: tuple[int, ...] = ()
        if isinstance(node.op, Reshape) and node not in self.pinned:
            if [n for n in node.shape if n != 1] != [n for n in node.op.source if n != 1]:
                return None
            node = node.inputs[0] if isinstance(node.inputs[0].op, Reduce) else node
        if isinstance(node.op, Reduce) and node.op.combine == "add" and node not in self.pinned:
            axes, node = node.op.axes, node.inputs[0]
        if node.op is not MULTIPLY or node in self.pinned:
            return None
        factors = [plain_view(factor) for factor in node.inputs]
        return (node, axes) if all(view and view.fill == 0 for view in factors) else None

    def _gathered_product(self, product: Node, axes: tuple[int, ...], gather: IndexMap) -> Node:
        """Gather each factor instead, so that the result is again a product of two views."""
        domain = (*gather.domain, *(product.shape[n] for n in axes))
        outer = (x for x, extent in zip(gather.indices, gather.target, strict=True) if extent != 1)
        inner = iter(expr.axes_of(domain)[len(gather.domain) :])
        indices = tuple(
            next(inner) if n in axes else expr.ZERO if extent == 1 else next(outer)
            for n, extent in enumerate(product.shape)
        )
        factors = sorted(product.inputs, key=lambda factor: size_of(factor.inputs[0]))
        maps = [
            views.through(indices, domain, view.map) for f in factors if (view := plain_view(f))
        ]
        # Where the gather is not valid, one of the factors must be zero: the one that it concerns.
        covered = {c for mapping in maps for c in expr.conjuncts(mapping.valid)}
        for condition in expr.conjuncts(gather.valid):
            if condition not in covered:
                n = min(range(2), key=lambda n: len(condition.axes - views.used_axes(maps[n])))
                allowed = expr.all_of([maps[n].valid, condition])
                maps[n] = index_map(domain, maps[n].target, maps[n].indices, allowed)
        gathered = (
            self.view(f.inputs[0], mapping) for f, mapping in zip(factors, maps, strict=True)
        )
        return self.elementwise(MULTIPLY, tuple(gathered), product.dtype)
