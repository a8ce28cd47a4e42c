"""Finds the stored values that a scatter may write into, since nothing can read them afterwards."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from sys import getrefcount

from jtvm.graph import liveness
from jtvm.graph.indexing import Scatter
from jtvm.graph.liveness import ALONE
from jtvm.graph.walk import Walk


def spare_leaves(graph: Walk) -> frozenset[int] | None:
    """The bases of scatters that only the walk refers to. None if no scatter has a stored base.

    If it looks for any, the reference counts of the pending nodes may have grown.
    """
    numbers = _scattered_leaves(graph)
    if not numbers:
        return None
    if unshared := _unshared(graph, numbers):
        liveness.count_saved_values(graph.pending, [graph.leaves[n] for n in unshared])
        unshared = _unshared(graph, unshared)
    return frozenset(unshared)


def _scattered_leaves(graph: Walk) -> list[int]:
    bases = {node.inputs[0] for node in graph.pending if type(node.op) is Scatter}
    return [n for n, leaf in enumerate(graph.leaves) if leaf in bases] if bases else []


def _unshared(graph: Walk, numbers: Sequence[int]) -> list[int]:
    edges = Counter(map(id, chain.from_iterable([node.inputs for node in graph.pending])))
    of_nodes = list(map(getrefcount, graph.leaves))
    buffers = [graph.leaves[n].buffer for n in numbers]
    of_buffers = list(map(getrefcount, buffers))
    return [
        n
        for n, buffer, of_buffer in zip(numbers, buffers, of_buffers, strict=True)
        if of_nodes[n] == ALONE + edges[id(graph.leaves[n])]
        and of_buffer == ALONE + 1
        and not buffer.exports
    ]
