"""The gradients of a training step, folded into one node once their history has come up twice.

Building and walking them again would cost Python time for each of their nodes, at every step. The
compiler never sees a fold: the executor unfolds one whose plan it does not know yet, into just the
graph that `autodiff` builds.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Any, NamedTuple

from jtvm.graph import lines
from jtvm.graph.autodiff import Path, propagated
from jtvm.graph.node import Node, Op, count_id, reserve_ids
from jtvm.graph.shapes import Reshape
from jtvm.graph.walk import in_order
from jtvm.ir.dtypes import Shape
from jtvm.settings import flags

# On a shorter path, the key costs as much as folding saves.
_FEWEST_TAPES = 12
_MOST_HISTORIES = 32


class _Row(NamedTuple):
    """One node. `sources` are positions among the fold's inputs and then its rows."""

    op: Op | None
    sources: tuple[int, ...]
    shape: Shape
    dtype: str
    args: tuple[Any, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Part(Op):
    """The value of one row of the fold that is its input. Its node has that row's arguments."""

    row: int

    label = "gradient"


class FoldedGradients(Op):
    """The node's inputs are the saved values that the gradients read. Its argument is the first of
    the ids that are kept for the rows, which puts them before the readers of the gradients.
    """

    label = "gradients"

    def __init__(self, made: list[Node], saved: list[Node], results: Sequence[Node | None]) -> None:
        read = {source for node in made for source in node.inputs}
        self._read = [n for n, node in enumerate(saved) if node in read]
        positions = dict(zip(chain(map(saved.__getitem__, self._read), made), count()))
        self._rows = [
            _Row(x.op, tuple(map(positions.__getitem__, x.inputs)), x.shape, x.dtype, x.args)
            for x in made
        ]
        rows = dict(zip(made, count()))
        self._results = [rows[result] if result else None for result in results]
        # A reshape stays a node, since storing it stores its input.
        self._parts: dict[int, Part | None] = {}
        for node in filter(None, results):
            owner = node
            while isinstance(owner.op, Reshape) and owner.inputs[0] in rows:
                self._parts[rows[owner]] = None
                owner = owner.inputs[0]
            self._parts[rows[owner]] = Part(rows[owner])
        self._parts = dict(sorted(self._parts.items()))
        # The executor says if it would have to unfold it every time.
        self.is_of_use = True

    def __call__(self, loss: Node, saved: Sequence[Node]) -> list[Node | None]:
        whole = Node(self, tuple(map(saved.__getitem__, self._read)), (), "bool")
        first_id = reserve_ids(len(self._rows))
        whole.args, whole.device = (first_id,), loss.device
        nodes: dict[int, Node] = {}
        for number, part in self._parts.items():
            op, sources, shape, dtype, args = self._rows[number]
            source = whole if part else nodes[sources[0] - len(self._read)]
            node = nodes[number] = Node(part or op, (source,), shape, dtype, args)
            node.id = first_id + number
        return [None if row is None else nodes[row] for row in self._results]

    def unfold(self, whole: Node, parts: Iterable[Node]) -> None:
        """Give the parts the operators and inputs that they stand for."""
        given = {part.op.row: part for part in parts if isinstance(part.op, Part)}
        nodes = list(whole.inputs)
        for number, (op, sources, shape, dtype, args) in enumerate(self._rows):
            node = given.get(number) or Node(None, (), shape, dtype)
            node.id = whole.args[0] + number
            node.op, node.inputs, node.args = op, tuple(map(nodes.__getitem__, sources)), args
            nodes.append(node)


class _History:
    def __init__(self) -> None:
        self.times_seen = 0
        self.fold: FoldedGradients | None = None


_histories: dict[Hashable, _History] = {}


def folded(path: Path) -> list[Node | None]:
    """As `propagated` under `no_grad`, for gradients that the next sync stores."""
    if len(path.crossed) < _FEWEST_TAPES or flags.compile_options or lines.is_recording():
        return propagated(path)
    key, saved = _structure_of(path)
    history = _histories.get(key) or _new_history(key, path)
    if history.fold and history.fold.is_of_use:
        return history.fold(path.loss, saved)
    history.times_seen += 1
    first_id = count_id()
    results = propagated(path)
    if history.times_seen == 2:
        made = in_order(filter(None, results), saved)
        if all(node.id > first_id and node.buffer is None for node in made):
            history.fold = FoldedGradients(made, saved, results)
    return results


def _structure_of(path: Path) -> tuple[Hashable, list[Node]]:
    """All that the graph of the gradients depends on, and the saved values that it may read."""
    targets = [node.tape if node.tape in path.wanted else None for node in path.targets]
    places = dict(zip(chain(filter(None, targets), path.crossed), count()))
    parents = [tape.parents for tape in path.crossed]
    saved = [tape.saved for tape in path.crossed]
    positions = dict(zip(chain.from_iterable(saved), count()))
    key = (
        tuple([tape.op for tape in path.crossed]),
        tuple([tape.args for tape in path.crossed]),
        tuple(map(len, chain(parents, saved))),
        tuple(map(places.get, chain(targets, *parents))),  # type: ignore[arg-type]
        tuple(map(positions.__getitem__, chain.from_iterable(saved))),
        tuple([(node.shape, node.dtype) for node in (path.loss, *positions)]),
    )
    return key, list(positions)


def _new_history(key: Hashable, path: Path) -> _History:
    history = _History()
    if all(tape.op and tape.op.has_fixed_gradient for tape in path.crossed):
        _histories[key] = history
        for oldest in list(_histories)[:-_MOST_HISTORIES]:
            _histories.pop(oldest, None)
    return history
