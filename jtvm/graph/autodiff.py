"""Reverse-mode differentiation over tapes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from jtvm.errors import GradientError
from jtvm.graph import elementwise as ew
from jtvm.graph import lines, liveness
from jtvm.graph.node import ALL_INPUTS, Node, Op, Tape, by_age, record
from jtvm.graph.shapes import detach
from jtvm.graph.sources import literal, literal_like
from jtvm.settings import flags

Gradients = Sequence[Node | None]

# Each is told the loss and the targets whenever the program differentiates.
gradient_watchers: list[Callable[[Node, Sequence[Node]], None]] = []


class _BackwardPass(threading.local):
    def __init__(self) -> None:
        # The forward values that checkpoints have made again, which last as long as the pass.
        self.recomputed: dict[object, list[Node]] = {}


backward_pass = _BackwardPass()


@dataclass(slots=True)
class Path:
    """`crossed` leads from the targets' tapes, the `wanted` ones, to the loss, oldest first."""

    loss: Node
    targets: Sequence[Node]
    wanted: set[Tape]
    crossed: list[Tape]
    # Both of those.
    on_path: set[Tape | None]


def propagated(path: Path, seed: Node | None = None) -> list[Node | None]:
    """The gradient of each target. `seed` weights the sum of the loss."""
    loss, wanted, on_path = path.loss, path.wanted, path.on_path
    is_on_path = on_path.__contains__
    found: dict[Tape | None, Node] = {}
    if loss.tape in on_path:
        found[loss.tape] = seed or literal_like(1, loss)
    for tape in lines.crediting(reversed(path.crossed)):
        dout = found.get(tape) if tape in wanted else found.pop(tape, None)
        if dout is None or tape.op is None:
            continue
        parents = tape.parents
        pieces = tape.op.gradients(tape, dout, list(map(is_on_path, parents)))
        for parent, piece in zip(parents, pieces, strict=True):
            if piece is not None and parent in on_path:
                earlier = found.get(parent)
                found[parent] = piece if earlier is None else ew.add(earlier, piece)
    return [found.get(node.tape) for node in path.targets]


def gradients(
    loss: Node,
    targets: Sequence[Node],
    retain: bool = True,
    seed: Node | None = None,
    propagate: Callable[[Path], list[Node | None]] = propagated,
) -> list[Node | None]:
    """The gradient of the sum of `loss` for each target, or None where no path leads to it.

    `seed` weights the sum. Without `retain`, the crossed tapes let go of the values they saved.
    """
    if seed is None:
        for watcher in gradient_watchers.copy():
            watcher(loss, targets)
    wanted = {node.tape for node in targets if node.tape and not node.tape.stopped}
    history = history_of(loss.tape)
    on_path: set[Tape | None] = set(wanted)
    crossed = []
    for tape in history:
        if not on_path.isdisjoint(tape.parents):
            on_path.add(tape)
            crossed.append(tape)
    path = Path(loss, targets, wanted, crossed, on_path)
    try:
        found = propagated(path, seed) if seed else propagate(path)
    finally:
        if seed is None:
            backward_pass.recomputed.clear()
    if not retain:
        liveness.spend(crossed, history)
    return found


def history_of(start: Tape | None) -> list[Tape]:
    """The tapes that a gradient can reach from `start`, oldest first."""
    if start is None or start.stopped:
        return []
    tapes, seen = [start], {start}
    for tape in tapes:
        for parent in tape.parents:
            if parent is not None and parent not in seen and not parent.stopped:
                seen.add(parent)
                tapes.append(parent)
    tapes.sort(key=by_age)
    return tapes


def alias(x: Node) -> Node:
    """A new node for the same value and buffer, through which gradients reach `x`."""
    node = detach(x)
    record(node, _PASS_THROUGH, (x,))
    return node


class _PassThrough(Op):
    label = "clone"

    def gradient(self, tape: Tape, dout: Node, position: int) -> Node:
        return dout


_PASS_THROUGH = _PassThrough()

Forward = Callable[..., tuple[Node, tuple[Node, ...]]]
Backward = Callable[[Node, tuple[Node, ...], Sequence[bool]], Gradients]


class _Composite(Op):
    saves = ALL_INPUTS
    label = "composite"

    def __init__(self, forward: Forward, backward: Backward) -> None:
        self._forward = forward
        self._backward = backward

    # Each call makes its own, so a history would otherwise never be seen twice.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Composite) and self._meaning() == other._meaning()

    def __hash__(self) -> int:
        return hash(self._meaning()[0])

    def _meaning(self) -> tuple[object, ...]:
        rule = self._backward
        return (rule.func, rule.args, rule.keywords) if isinstance(rule, partial) else (rule,)

    def gradients(self, tape: Tape, dout: Node, wanted: Sequence[bool]) -> Gradients:
        inputs, kept = tape.saved[: len(wanted)], tape.saved[len(wanted) :]
        if not flags.no_grad:
            # A gradient that may be differentiated again needs kept values that have a history.
            _, kept = self._forward(*inputs)
        return self._backward(dout, kept, wanted)


def composite(forward: Forward, backward: Backward, *inputs: Node) -> Node:
    """A function of meta-operators with a gradient written by hand, for speed or stability.

    `forward(*inputs)` gives the result and the nodes to keep; it may be called again, and must
    then mean the same. `backward(dout, kept, wanted)` gives the gradients of the wanted inputs.
    Both are ordinary graphs, so derivatives of every order work. Neither may capture a node.
    """
    if flags.no_grad:
        return forward(*inputs)[0]
    flags.__dict__["no_grad"] = 1
    try:
        result, kept = forward(*inputs)
    finally:
        flags.__dict__["no_grad"] = 0
    node = detach(result)
    record(node, _Composite(forward, backward), inputs)
    if node.tape:
        node.tape.saved += kept
    return node


class _Joint(Op):
    """Stands before the outputs of a custom function, and runs its backward once for them all."""

    label = "function"
    has_fixed_gradient = False

    def __init__(self, backward: Callable[[Gradients], Gradients], count: int) -> None:
        self._backward = backward
        self.douts: list[Node | None] = [None] * count

    def gradients(self, tape: Tape, dout: Node, wanted: Sequence[bool]) -> Gradients:
        douts, self.douts = self.douts, [None] * len(self.douts)
        pieces = self._backward(douts)
        for piece, parent in zip(pieces, tape.parents, strict=True):
            if piece and parent and (piece.shape, piece.dtype) != (parent.shape, parent.dtype):
                raise GradientError(
                    f"a custom gradient is {piece.dtype}{list(piece.shape)}, but its input is "
                    f"{parent.dtype}{list(parent.shape)}"
                )
        return pieces


class _JointOutput(Op):
    label = "function_output"
    has_fixed_gradient = False

    def __init__(self, joint: _Joint, number: int) -> None:
        self._joint = joint
        self._number = number

    def gradient(self, tape: Tape, dout: Node, position: int) -> Node:
        self._joint.douts[self._number] = dout
        # The joint reads `douts`; this placeholder only tells the walk that it was reached.
        return literal(0, (), "float32")


def custom(
    outputs: Sequence[Node], inputs: Sequence[Node], backward: Callable[[Gradients], Gradients]
) -> list[Node]:
    """New nodes for `outputs`, whose only history is `backward`.

    It gets one gradient for each output, None if that is unused, and gives one for each input.
    """
    joint = _Joint(backward, len(outputs))
    hub = Node(None, (), (), "float32")
    record(hub, joint, tuple(inputs))
    results = [detach(output) for output in outputs]
    for number, result in enumerate(results):
        record(result, _JointOutput(joint, number), (hub,))
    return results
