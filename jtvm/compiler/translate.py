"""From the user's pending graph to the compiler's, with the nodes that must end up in buffers."""

from __future__ import annotations

import bisect
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from jtvm.compiler import views
from jtvm.compiler.accumulation import long_sums, rewritten_sum
from jtvm.compiler.factors import UniformFactors
from jtvm.compiler.plan import NodeArgument, Options, PlanConstant, Request
from jtvm.compiler.policy import policy_for
from jtvm.compiler.rounding import is_widening, rounds_costly_work
from jtvm.compiler.simplify import UNWRITTEN, Graph
from jtvm.compiler.views import size_of
from jtvm.graph.along import AlongAxis
from jtvm.graph.elementwise import Elementwise
from jtvm.graph.indexing import Check, Concat, Reindex, Scatter
from jtvm.graph.macros import Macro, is_costly
from jtvm.graph.node import Node, count_id
from jtvm.graph.shapes import Broadcast, Reduce, Reshape
from jtvm.graph.sources import Constant, Index
from jtvm.graph.walk import is_inflated
from jtvm.ir import expr
from jtvm.ir.dtypes import FLOATS
from jtvm.ir.expr import Atom, Expr


def owner_of(node: Node) -> Node:
    """The node whose buffer this one shares: itself, unless it is a pending reshape."""
    while isinstance(node.op, Reshape):
        node = node.inputs[0]
    return node


def _sum_under(node: Node) -> Node | None:
    """A scatter that became a gather is a view of the sum that does its work."""
    source = owner_of(node.inputs[0]) if views.plain_view(node) else None
    return source if source is not None and isinstance(source.op, Reduce) else None


@dataclass(frozen=True)
class Demand:
    """What the world outside the walk needs, in nodes of the user's graph."""

    # Owners that must be stored.
    stored: set[Node]
    # All nodes that may be read after the plan has run: they are stored, or stay recomputable.
    surviving: set[Node]


def demand_of(request: Request) -> Demand:
    """What escapes is left to be recomputed, if that is cheap.

    A step stores it, to let go of its inputs. So does a plan that recomputes a Var, lest state that
    a loop carries be computed from an ever longer chain.
    """
    pending, saves_traffic = request.pending, policy_for(request.gpu).saves_traffic
    stored = {owner_of(pending[place]) for place in request.roots}
    stored |= {owner_of(node) for node in pending if node.hints and node.hints.stop_fuse}
    places = request.roots | request.escaping
    surviving = {pending[p] if p >= 0 else request.leaves[~p] for p in places}
    carried: set[Node] = set()
    for node in pending:
        if (node.hints and node.hints.was_skipped) or not carried.isdisjoint(node.inputs):
            carried.add(node)
    kept_by_user = {pending[place] for place in request.held}
    for node in reversed(pending):
        if node not in surviving or node in stored:
            continue
        is_due = request.state is not None or (node in carried and node in kept_by_user)
        is_view = node.op is not None and node.op.is_view
        is_dear = is_costly(node.op)
        if saves_traffic:
            # Of a value in two widths, the narrow one is stored.
            is_view, is_dear = is_view or is_widening(node), is_dear or rounds_costly_work(node)
        if is_dear or (is_due and not is_view and not is_inflated(node)):
            stored.add(node)
        else:
            surviving.update(node.inputs)
            kept_by_user.update(node.inputs if node in kept_by_user else ())
    return Demand(stored, surviving)


def _is_shared(node: Node) -> bool:
    """Views and constants merge with equal ones, which kernels with other options may read."""
    op = owner_of(node).op
    return op is None or op.is_view or not owner_of(node).inputs


def _options_by_place(pending: Sequence[Node]) -> list[Options]:
    """A shared node hands its options on to its readers."""
    options: dict[Node, Options] = {}
    for node in pending:
        handed = (o for x in node.inputs if options.get(x) and _is_shared(x) for o in options[x])
        options[node] = tuple(dict([*handed, *(node.hints.options if node.hints else ())]).items())
    return list(options.values())


class Translation:
    """`nodes` maps the user's nodes to the compiler's, and `outputs` the stored ones to owners."""

    def __init__(self, request: Request, demand: Demand) -> None:
        self.graph = Graph(request.passes, policy_for(request.gpu))
        self.arguments: list[NodeArgument | PlanConstant] = []
        self.leaves = [Node(None, (), leaf.shape, leaf.dtype) for leaf in request.leaves]
        self.nodes = dict(zip(request.leaves, self.leaves, strict=True))
        self.outputs: dict[Node, Node] = {}
        # For each check: its place, and the lowest and the highest of its indices.
        self.checks: list[tuple[Check, int, Node, Node]] = []
        self._asked = _options_by_place(request.pending)
        # Ids only grow, so the last id before each place tells which nodes were made for it.
        self._last_ids: list[int] = []
        self._options: dict[Node, Options] = {}
        # Nodes that no reader may be fused with.
        self.barriers: set[Node] = set()
        self._claimed = set(self.leaves)
        self._factors = UniformFactors(self.graph)
        sums = long_sums(request.pending, demand.stored) if request.passes.products else {}
        for place, node in enumerate(request.pending):
            self._last_ids.append(count_id())
            new = self._translate(node, tuple(self.nodes[x] for x in node.inputs), place)
            if node in sums:
                new = rewritten_sum(self.graph, [self.nodes[x] for x in sums[node]]) or new
            if node in demand.stored:
                new = self._store(node, new)
            owner = owner_of(new)
            worker = (isinstance(node.op, Scatter) and _sum_under(owner)) or owner
            if self._asked[place] and not _is_shared(worker):
                self._options[worker] = self._options.get(worker, ()) + self._asked[place]
            if node.hints and node.hints.stop_fuse:
                self.barriers.add(owner)
            self.nodes[node] = new

    def place_of(self, node: Node) -> int:
        """The place of the user's node that one of the compiler's was first made for."""
        return bisect.bisect(self._last_ids, node.id) - 1

    def options_of(self, node: Node, is_stage: bool) -> Options:
        """The options of a user's node hold for its result, and for each stage on the way there."""
        on_the_way = self._asked[self.place_of(node)] if is_stage else ()
        return on_the_way + self._options.get(node, ())

    def _store(self, node: Node, new: Node) -> Node:
        """Two Vars never share a buffer by chance: a write through `.data` would show in both."""
        owner = owner_of(new)
        if owner in self._claimed or isinstance(owner.op, Constant):
            owner = new = self.graph.copy(new)
        self._claimed.add(owner)
        self.graph.pinned.add(owner)
        self.outputs[node] = owner
        return new

    def _translate(self, node: Node, inputs: tuple[Node, ...], place: int) -> Node:
        graph = self.graph
        if size_of(node) == 0:
            return Node(UNWRITTEN, (), node.shape, node.dtype)
        first_slot = len(self.arguments)
        if not isinstance(node.op, Check):
            is_float = isinstance(node.op, Constant) and node.dtype in FLOATS
            self.arguments += [NodeArgument(place, n, is_float) for n in range(len(node.args))]

        def renumber(atom: Atom, _: tuple[Expr, ...]) -> Expr | None:
            return (
                expr.argument(first_slot + atom.data[0], *atom.data[1:])
                if atom.op == "arg"
                else None
            )

        def in_plan(x: Expr) -> Expr:
            return x.rewrite(renumber) if node.args else x

        match node.op:
            case Constant(value=None):
                return graph.scalar(first_slot, node.shape, node.dtype)
            case Constant(value=value) if value is not None:
                return graph.literal(value, node.shape, node.dtype)
            case Index() as op:
                op = dataclasses.replace(op, expression=in_plan(op.expression)) if node.args else op
                return graph.index(op, inputs)
            case Elementwise() as op:
                return graph.elementwise(op, self._factors.inputs_for(node, inputs), node.dtype)
            case Reshape():
                return graph.reshape(inputs[0], node.shape)
            case Broadcast() as op:
                mapping = views.of_broadcast(op)
                self._factors.note_broadcast(node, inputs[0], mapping)
                return graph.view(inputs[0], mapping)
            case Reindex(map=mapping, fill=fill):
                return graph.view(inputs[0], views.changed(mapping, in_plan), fill, inputs[1:])
            case Reduce(combine=combine, axes=axes):
                return graph.reduce(combine, inputs[0], axes, node.shape)
            case Scatter(combine=combine, map=mapping):
                mapping = views.changed(mapping, in_plan)
                return graph.scatter(combine, inputs[0], inputs[1], mapping, inputs[2:])
            case AlongAxis() as op:
                return graph.along(op, inputs[0], node.dtype)
            case Concat(places=places):
                return graph.concat(inputs, places)
            case Macro(result=Node() as result) as op:
                inner = dict(zip(op.parameters, inputs, strict=True))
                for part in op.body:
                    inner[part] = self._translate(part, tuple(inner[x] for x in part.inputs), place)
                return inner[result]
            case Check() as op:
                self._check(op, place, inputs[0])
                return inputs[0]
        raise AssertionError(f"the compiler does not know {node}")

    def _check(self, op: Check, place: int, indices: Node) -> None:
        axes = range(len(indices.shape))
        lowest, highest = (
            self.graph.copy(self.graph.reduce(combine, indices, axes, (1,)))
            for combine in ("minimum", "maximum")
        )
        self.graph.pinned |= {lowest, highest}
        self.checks.append((op, place, lowest, highest))
