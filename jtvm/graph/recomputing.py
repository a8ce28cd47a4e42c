"""Gradient checkpointing: tapes that keep a recipe in place of the values that they saved.

The recipe is a copy of the forward graph's structure, so the user's function runs only once.
"""

from __future__ import annotations

import copy
import math
import weakref
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, count
from typing import Any, NamedTuple

from jtvm.graph import elementwise as ew
from jtvm.graph.along import AlongAxis
from jtvm.graph.autodiff import Gradients, backward_pass
from jtvm.graph.indexing import Concat, Reindex, Scatter, index_map, reindex
from jtvm.graph.macros import Macro
from jtvm.graph.node import Hints, Node, Op, Tape, by_age
from jtvm.graph.placement import Placement
from jtvm.graph.shapes import Broadcast, Reduce, Reshape, detach, stretch
from jtvm.graph.sources import Constant, Index
from jtvm.ir import expr
from jtvm.ir.dtypes import Shape

# What the compiler computes. The result of any other operator is kept.
_REPEATABLE = (
    *(ew.Elementwise, Macro, Reduce, Scatter, Concat, AlongAxis),
    *(Broadcast, Reshape, Reindex, Constant, Index),
)


class _Row(NamedTuple):
    """One node. `sources` are positions among the kept nodes and then the rows."""

    op: Op | None
    sources: tuple[int, ...]
    shape: Shape
    dtype: str
    args: tuple[Any, ...]
    device: Placement | None
    hints: Hints | None
    # Weak, because the tapes hold the recipe.
    tape: weakref.ref[Tape] | None


class _Recipe:
    """`delayed` says which of the kept nodes are read only once a gradient has arrived."""

    def __init__(self, made: list[Node], positions: dict[Node, int], delayed: list[bool]) -> None:
        self._delayed = delayed
        self._devices = {node.device for node in positions}
        self._rows = [
            _Row(
                *(x.op, tuple(map(positions.__getitem__, x.inputs)), x.shape, x.dtype, x.args),
                x.device,
                Hints(options=x.hints.options) if x.hints and x.hints.options else None,
                weakref.ref(x.tape) if x.tape else None,
            )
            for x in made
        ]

    def nodes(self, kept: Sequence[Node], dout: Node) -> list[Node]:
        """They share the tapes of the originals, so that a gradient of a gradient is right."""
        nodes = list(kept)
        devices = {device.resolved() for device in (*self._devices, dout.device) if device}
        if math.prod(dout.shape) and len(devices) <= 1:
            signal = _signal(dout)
            pairs = zip(kept, self._delayed, strict=True)
            nodes = [_after(signal, node) if is_delayed else node for node, is_delayed in pairs]
        for op, sources, shape, dtype, args, device, hints, tape in self._rows:
            node = Node(op, tuple(map(nodes.__getitem__, sources)), shape, dtype, args)
            node.device, node.hints, node.tape = device, hints, tape() if tape else None
            nodes.append(node)
        return nodes


def _signal(dout: Node) -> Node:
    """A bool that cannot be computed before the gradient is."""
    corner = index_map((1,), dout.shape, (expr.ZERO,) * len(dout.shape))
    return ew.compare("less", reindex(detach(dout), corner), 0)


def _after(signal: Node, x: Node) -> Node:
    """The value of `x`. The compiler neither merges its readers with those of `x`, nor runs them
    before the signal.
    """
    node = Node(ew.SELECT, (stretch(signal, x.shape), x, x), x.shape, x.dtype)
    node.tape = x.tape
    return node


class _Recomputing(Op):
    """Stands for `op` on a tape that has the recipe's inputs, and not the values at `places`."""

    has_fixed_gradient = False

    def __init__(self, op: Op, recipe: _Recipe, places: tuple[int, ...]) -> None:
        self._op, self._recipe, self._places = op, recipe, places

    @property
    def label(self) -> str:
        return self._op.label

    def gradients(self, tape: Tape, dout: Node, wanted: Sequence[bool]) -> Gradients:
        recomputed = backward_pass.recomputed
        nodes = recomputed.get(self._recipe)
        if nodes is None:
            nodes = recomputed[self._recipe] = self._recipe.nodes(tape.saved, dout)
        original = copy.copy(tape)
        original.op, original.saved = self._op, tuple(map(nodes.__getitem__, self._places))
        return self._op.gradients(original, dout, wanted)


def recompute_later(outputs: Iterable[Node], arguments: Collection[Node], first_id: int) -> None:
    """Have the history of the outputs let go of the values that were made after `first_id`."""
    tapes = [tape for tape in _tapes_since(outputs, first_id) if tape.saved]
    found = dict.fromkeys(chain.from_iterable(tape.saved for tape in tapes))
    reached, made, kept = list(found), [], []
    for node in reached:
        if node.id > first_id and isinstance(node.op, _REPEATABLE):
            made.append(node)
            fresh = dict.fromkeys(source for source in node.inputs if source not in found)
            found |= fresh
            reached += fresh
        else:
            kept.append(node)
    made.sort(key=by_age)
    positions = dict(zip(chain(kept, made), count()))
    delayed = [node in arguments or not _is_like_a_weight(node, first_id) for node in kept]
    recipe, inputs = _Recipe(made, positions, delayed), tuple(kept)
    for tape in tapes:
        assert tape.op is not None
        tape.op = _Recomputing(tape.op, recipe, tuple(map(positions.__getitem__, tape.saved)))
        tape.saved = inputs


def _is_like_a_weight(node: Node, first_id: int) -> bool:
    """Delaying one would copy it for nothing. The random stream is uint64."""
    has_history = node.tape is not None and node.tape.op is not None
    return node.id < first_id and not has_history and node.dtype != "uint64"


def _tapes_since(outputs: Iterable[Node], first_id: int) -> list[Tape]:
    tapes = list(dict.fromkeys(x.tape for x in outputs if x.tape and x.tape.id > first_id))
    seen = set(tapes)
    for tape in tapes:
        for parent in tape.parents:
            if parent is not None and parent.id > first_id and parent not in seen:
                seen.add(parent)
                tapes.append(parent)
    return tapes
