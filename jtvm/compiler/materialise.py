"""Decides which nodes are computed by a stage of their own, and which inside their readers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from jtvm.compiler import views
from jtvm.compiler.factors import computed_factors
from jtvm.compiler.rounding import is_widening
from jtvm.compiler.simplify import UNWRITTEN, Graph
from jtvm.compiler.views import typical_size
from jtvm.graph.along import AlongAxis
from jtvm.graph.elementwise import Elementwise
from jtvm.graph.indexing import Reindex, Scatter
from jtvm.graph.node import Node
from jtvm.graph.shapes import Reduce, Reshape
from jtvm.ir.costs import cost_of
from jtvm.ir.dtypes import ITEMSIZE

# An inlined expression is capped, for the sake of compile time and of recursion in TVM.
_MOST_NODES = 48
_MOST_REARRANGEMENTS = 4
_MOST_SPREAD = 12
# What may be computed again for each further reader, rather than go through the cache or memory.
_RECOMPUTED_IN_CACHE = 8
_RECOMPUTED_IN_MEMORY = 28
_CACHE_BYTES = 8 << 20
# What a GPU computes while it writes a byte and reads it again.
_RECOMPUTED_PER_BYTE = 20
_FEWEST_TO_CONDENSE = 1 << 16


@dataclass(frozen=True)
class _Inlined:
    """What a reader takes on with a node."""

    nodes: int = 0
    cost: int = 0
    rearrangements: int = 0
    # The stored nodes that are read, each with the number of its elements that are.
    reads: tuple[tuple[Node, int], ...] = ()
    # How many copies of the reader's indices the lowered loads hold.
    spread: int = 1

    @property
    def footprint(self) -> int:
        return max((size for _, size in self.reads), default=1)


def count_readers(nodes: list[Node]) -> Counter[Node]:
    return Counter(source for node in nodes for source in set(node.inputs))


def choose_stages(nodes: list[Node], graph: Graph, inlines: bool) -> list[Node]:
    """The nodes that get a stage. Fusion may still keep a result in registers.

    Unless it `inlines`, so does each elementwise result that is no larger than what it reads.
    """
    pinned, saves_traffic = graph.pinned | graph.rounded_sums, graph.policy.saves_traffic
    free = {node for node in nodes if saves_traffic and is_widening(node)}
    factors = set(computed_factors(graph, nodes)) if graph.policy.calls_libraries else ()
    readers, repeats = _usage(nodes, pinned, free)
    inlined: dict[Node, _Inlined] = {}
    stages = []
    # For a stage that is a function of one stored node of its size: that node, or its origin.
    origins: dict[Node, Node] = {}
    for node in nodes:
        for source in [] if saves_traffic else _worth_condensing(node, inlined, origins):
            if readers[source] == 1 and repeats[source] == 1:
                stages.append(source)
                inlined[source] = _stored(source)
        summary = _summarise(node, inlined)
        is_stage = node.op is not None and (
            node in pinned
            or node in factors
            or node.op is UNWRITTEN
            or isinstance(node.op, Reduce | Scatter | AlongAxis)
            or (
                node not in free
                and _is_worth_storing(node, summary, readers[node], repeats[node], saves_traffic)
            )
            or (not inlines and _is_plain_result(node, summary))
        )
        if is_stage:
            stages.append(node)
            sources = {origins.get(source, source) for source in _whole_reads(node, summary)}
            if isinstance(node.op, Elementwise) and len(sources) == 1:
                (origins[node],) = sources
        is_stored = is_stage or node.op is None
        inlined[node] = _stored(node) if is_stored else summary
    return stages


def _stored(node: Node) -> _Inlined:
    return _Inlined(reads=((node, typical_size(node)),))


def _whole_reads(node: Node, summary: _Inlined) -> list[Node]:
    return [source for source, _ in summary.reads if typical_size(source) == typical_size(node)]


def _worth_condensing(
    node: Node, inlined: dict[Node, _Inlined], origins: dict[Node, Node]
) -> list[Node]:
    """Inputs that read several results of one kernel, where the node needs a later one too.

    An activation's slope is such. Stored by the forward pass, it is one buffer instead of two.
    """
    if not isinstance(node.op, Elementwise) or typical_size(node) < _FEWEST_TO_CONDENSE:
        return []
    reads = {source: _whole_reads(node, inlined[source]) for source in node.inputs}
    newest = max((read.id for whole in reads.values() for read in whole), default=0)
    return [
        source
        for source, whole in reads.items()
        if isinstance(source.op, Elementwise)
        and len(whole) > 1
        and len({origins.get(read, read) for read in whole}) == 1
        and max(read.id for read in whole) < newest
    ]


def _usage(
    nodes: list[Node], pinned: Collection[Node], free: Collection[Node]
) -> tuple[Counter[Node], dict[Node, float]]:
    """For each node, through views and `free` nodes: its readers, and how often one of them reads
    an element.
    """
    readers: Counter[Node] = Counter()
    repeats = dict.fromkeys(nodes, 1.0)
    for node in reversed(nodes):
        is_view = isinstance(node.op, Reindex | Reshape) or node in free
        looks_through = is_view and node not in pinned
        for position, source in enumerate(dict.fromkeys(node.inputs)):
            times = repeats[node] if looks_through else 1.0
            if isinstance(node.op, Reindex) and position == 0:
                times *= views.reads_per_element(node.op.map)
            elif isinstance(node.op, Reindex | Scatter) and position > isinstance(node.op, Scatter):
                times *= max(typical_size(node) / max(typical_size(source), 1), 1)
            readers[source] += readers[node] if looks_through else 1
            repeats[source] = max(repeats[source], times)
    return readers, repeats


def _summarise(node: Node, inlined: dict[Node, _Inlined]) -> _Inlined:
    parts = [inlined[source] for source in dict.fromkeys(node.inputs)]
    size = typical_size(node)
    reads: dict[Node, int] = {}
    for part in parts:
        for source, count in part.reads:
            reads[source] = max(reads.get(source, 0), min(count, size))
    own_cost = cost_of(node.op.name) if isinstance(node.op, Elementwise) else 0
    return _Inlined(
        1 + sum(part.nodes for part in parts),
        own_cost + sum(part.cost for part in parts),
        isinstance(node.op, Reshape) + max((part.rearrangements for part in parts), default=0),
        tuple(reads.items()),
        _spread(node, inlined),
    )


def _spread(node: Node, inlined: dict[Node, _Inlined]) -> int:
    spreads = [inlined[source].spread for source in node.inputs]
    if not isinstance(node.op, Reindex):
        return max(spreads, default=1)
    curved = (a for x in node.op.map.indices for a in x.terms if a.op not in ("axis", "arg"))
    return max(spreads) * max(sum(atom.text.count("axis(") for atom in curved), 1)


def _is_plain_result(node: Node, summary: _Inlined) -> bool:
    return isinstance(node.op, Elementwise) and typical_size(node) <= summary.footprint


def _is_worth_storing(
    node: Node, summary: _Inlined, readers: int, repeats: float, saves_traffic: bool
) -> bool:
    size = typical_size(node)
    # A product of broadcasts can be far larger than everything that it is computed from.
    is_inflated = summary.footprint * 2 <= size
    is_too_long = summary.nodes > _MOST_NODES or summary.rearrangements > _MOST_REARRANGEMENTS
    is_too_long |= summary.spread > _MOST_SPREAD
    if summary.nodes > 4 * _MOST_NODES or (is_too_long and not (is_inflated and summary.reads)):
        return True
    if not isinstance(node.op, Elementwise):
        return False
    if size == 1:
        return summary.cost > _RECOMPUTED_IN_CACHE and (readers > 1 or repeats > 1)
    if is_inflated:
        return repeats > 4 or (
            not summary.reads and readers > 1 and summary.cost > _RECOMPUTED_IN_MEMORY
        )
    if repeats > 1:
        return True
    if readers == 1:
        return False
    nbytes = size * ITEMSIZE[node.dtype]
    read_bytes = sum(count * ITEMSIZE[source.dtype] for source, count in summary.reads)
    if saves_traffic:
        extra_bytes = (readers - 1) * read_bytes - readers * nbytes
        # Where the traffic is about equal, only cheap work is done again.
        margin = 0 if summary.cost > _RECOMPUTED_IN_MEMORY else nbytes / 2
        return extra_bytes >= margin or summary.cost > _RECOMPUTED_PER_BYTE * ITEMSIZE[node.dtype]
    affordable = _RECOMPUTED_IN_MEMORY if nbytes > _CACHE_BYTES else _RECOMPUTED_IN_CACHE
    return summary.cost > affordable or read_bytes > 1.5 * max(nbytes, 4 * size)
