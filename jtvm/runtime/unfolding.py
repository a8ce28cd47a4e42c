"""Runs a graph with folded gradients on the plan of the graph that it stands for."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from jtvm.graph.folding import FoldedGradients, Part
from jtvm.graph.node import Node
from jtvm.graph.walk import Walk
from jtvm.interrupts import uninterrupted


class Unfolding:
    """Where each node of an unfolded walk is in the folded one, or else among the stand-ins."""

    def __init__(self, pending: list[int], leaves: list[int], stand_ins: list[Node]) -> None:
        self._pending, self._leaves, self._stand_ins = pending, leaves, stand_ins

    def nodes_of(self, folded: Walk) -> tuple[Sequence[Node], Sequence[Node]]:
        """The pending nodes and the leaves, in the places that the plan knows."""
        nodes = folded.pending + self._stand_ins
        pending = list(map(nodes.__getitem__, self._pending))
        return pending, list(map(folded.leaves.__getitem__, self._leaves))


class Outline:
    """The places of a folded walk. It refers to no node, so that the counts stay as they were."""

    def __init__(self, folded: Walk) -> None:
        self._pending = {id(node): n for n, node in enumerate(folded.pending)}
        self._leaves = {id(leaf): n for n, leaf in enumerate(folded.leaves)}
        self._parts = {id(node) for node in folded.pending if isinstance(node.op, Part)}
        self._folds = [node.op for node in folded.pending if isinstance(node.op, FoldedGradients)]

    def unfolding_to(self, graph: Walk, stored: Collection[int]) -> Unfolding | None:
        """None unless the plan stores all the parts, and nothing else of a fold."""
        places, stand_ins = [], [Node(None, (), (), "bool")]
        for n, node in enumerate(graph.pending):
            place = self._pending.get(id(node))
            if (place is None) if n in stored else (id(node) in self._parts):
                for fold in self._folds:
                    fold.is_of_use = False
                return None
            if place is None and node.args:
                place = len(self._pending) + len(stand_ins)
                stand_ins.append(Node(None, (), (), "bool", node.args))
            places.append(len(self._pending) if place is None else place)
        return Unfolding(places, [self._leaves[id(leaf)] for leaf in graph.leaves], stand_ins)


@uninterrupted
def unfold(graph: Walk) -> Outline | None:
    """Unfold the parts in the walk, which is then out of date. None if it has none."""
    folds = [(node.op, node) for node in graph.pending if isinstance(node.op, FoldedGradients)]
    if not folds:
        return None
    outline = Outline(graph)
    for fold, whole in folds:
        fold.unfold(whole, [node for node in graph.pending if whole in node.inputs])
    return outline
