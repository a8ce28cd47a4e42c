"""What is alive in the graph: its counts, its dump, and a check of its invariants.

Nothing is counted while a program runs. Each question walks from the held nodes, along the inputs
of those that are pending and along the history that a gradient could still cross.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from jtvm.errors import JtvmError
from jtvm.graph import effects, liveness
from jtvm.graph.lines import line_of
from jtvm.graph.liveness import SPENT, held, this_thread
from jtvm.graph.node import Node, Op, Tape
from jtvm.ir.dtypes import Shape
from jtvm.settings import flags


@dataclass
class _Value:
    """A live value. A gradient may need its place in the history after its node is gone."""

    facts: Node | Tape
    node: Node | None = None
    tape: Tape | None = None
    inputs: list[int] = field(default_factory=list)
    consumers: list[int] = field(default_factory=list)
    is_saved: bool = False

    @property
    def op(self) -> Op | None:
        """The live operator that makes this value."""
        if self.node is not None and self.node.op is not None:
            return self.node.op
        return None if self.tape is None or self.tape.op is SPENT else self.tape.op

    @property
    def is_stored(self) -> bool:
        return self.node is not None and self.node.buffer is not None

    @property
    def is_pending(self) -> bool:
        return self.node is not None and self.node.buffer is None


def _live_values() -> dict[int, _Value]:
    """By id, oldest first."""
    with liveness.lock:
        roots = [*held.values(), *(node for effect in effects.chain for node in effect.inputs)]
        # An alias of a stored node takes part in no sync, which would have settled its tape.
        liveness.settle([node.tape for node in roots if node.tape and node.buffer is not None])
        values: dict[int, _Value] = {}
        saved: set[int] = set()
        stack: list[Node | Tape] = list(roots)
        while stack:
            item = stack.pop()
            value = values.setdefault(item.id, _Value(item))
            sources: list[Node | Tape] = []
            if isinstance(item, Node) and value.node is None:
                value.node = value.facts = item
                sources += item.inputs
                stack += [item.tape] if item.tape else []
            elif isinstance(item, Tape) and value.tape is None:
                value.tape = item
                if item.op is not SPENT:
                    sources += [*filter(None, item.parents), *item.saved]
                    saved.update(node.id for node in item.saved)
            value.inputs += [source.id for source in sources]
            stack += sources
    values = dict(sorted(values.items()))
    for number, value in values.items():
        value.inputs = list(dict.fromkeys(value.inputs))
        value.is_saved = number in saved
        for source in value.inputs:
            values[source].consumers.append(number)
    return values


def stored_nodes() -> list[Node]:
    """The live ones that have a buffer, oldest first."""
    return [value.node for value in _live_values().values() if value.node and value.is_stored]


def clean_graph() -> None:
    """Stop the gradient at every value that no Var holds, and free what it would have read."""
    with liveness.lock:
        for number, value in _live_values().items():
            if number not in held:
                liveness.stop_tape(value.tape)


def number_of_hold_vars() -> int:
    """How many Var objects there are."""
    return len(held)


def number_of_lived_vars() -> int:
    """How many values are held, or are an input or output of a live operator."""
    return liveness_info()["lived_vars"]


def number_of_lived_ops() -> int:
    """How many operators a pending Var needs, or a gradient could still cross."""
    return liveness_info()["lived_ops"]


def liveness_info() -> dict[str, int]:
    """The numbers of held Vars, of live values and of live operators."""
    values = _live_values()
    ops = sum(value.op is not None for value in values.values())
    return {"hold_vars": len(held), "lived_vars": len(values), "lived_ops": ops}


@dataclass(frozen=True)
class GraphDump:
    """One line for each live Var and operator, oldest first, and the edges between those lines."""

    nodes_info: list[str]
    inputs: list[list[int]]
    outputs: list[list[int]]
    hold_vars: list[str]


def dump_all_graphs() -> GraphDump:
    """A line for each live Var and operator, with the edges between them."""
    values = _live_values()
    lines: dict[int, str] = {}
    edges: list[tuple[int, int]] = []
    for number, value in values.items():
        if value.op is not None:
            lines[_op_id(number)] = _op_line(number, value, value.op)
            edges += [(_var_id(source), _op_id(number)) for source in value.inputs]
            edges.append((_op_id(number), _var_id(number)))
        lines[_var_id(number)] = _var_line(number, values)
    positions = {shown: position for position, shown in enumerate(lines)}
    inputs: list[list[int]] = [[] for _ in lines]
    outputs: list[list[int]] = [[] for _ in lines]
    for start, end in edges:
        outputs[positions[start]].append(positions[end])
        inputs[positions[end]].append(positions[start])
    hold_vars = [lines[_var_id(number)] for number in values if number in held]
    return GraphDump(list(lines.values()), inputs, outputs, hold_vars)


def describe(node: Node) -> str:
    """The line of a held node in the dump."""
    return _var_line(node.id, _live_values())


def describe_briefly(node: Node) -> str:
    """A stored node's line without its counts, which take a walk of the whole graph."""
    facts = f"{_var_id(node.id)},{node.dtype},{node.name},{node.buffer.address:x}"
    return f"Var({facts}){_shape_text(node.shape)}"


def _shape_text(shape: Shape) -> str:
    return f"[{''.join(f'{extent},' for extent in shape)}]"


# A node is an operator and its value in one. A dump shows them apart, each with an id.
def _var_id(number: int) -> int:
    return 2 * number


def _op_id(number: int) -> int:
    return 2 * number - 1


def _var_line(number: int, values: dict[int, _Value]) -> str:
    """Its counts are the reasons to live from before, from after, and to be computed."""
    value = values[number]
    is_held, has_op = int(number in held), int(value.op is not None)
    waiting = sum(values[consumer].is_pending for consumer in value.consumers)
    counts = (
        is_held + has_op,
        is_held + len(value.consumers),
        is_held * value.is_pending + waiting,
    )
    passes_gradients = value.tape is not None and not value.tape.stopped
    address = value.node.buffer.address if value.node and value.is_stored else 0
    line = flags.trace_py_var and line_of(value.facts)
    return (
        f"Var({_var_id(number)}:{':'.join(map(str, counts))}:i{has_op}:o{len(value.consumers)}"
        f":s{value.is_stored:d}:n{value.is_saved:d}:g{passes_gradients:d},"
        f"{value.facts.dtype},{value.facts.name},{address:x})"
        f"{_shape_text(value.facts.shape)}"
    ) + (f"{{{line}}}" if line else "")


def _op_line(number: int, value: _Value, op: Op) -> str:
    passes_gradients = value.tape is not None and not value.tape.stopped
    has_run = value.is_stored and value.node is not None and value.node.op is None
    return (
        f"Op({_op_id(number)}:{len(value.inputs)}:1:{value.is_pending:d}:i{len(value.inputs)}:o1"
        f":s{has_run:d}:g{passes_gradients:d},{op.label}->{value.facts.name or _var_id(number)})"
    )


def graph_check() -> None:
    """Raise if the live graph breaks one of its invariants."""
    with liveness.lock:
        values = _live_values()
        tapes = [value.tape for value in values.values() if value.tape]
        problems = [
            *_holding_problems(),
            *(text for v in values.values() if v.node for text in _node_problems(v.node)),
            *_history_problems(tapes),
        ]
    if problems:
        raise JtvmError("the graph is inconsistent: " + "; ".join(problems[:10]))


def _holding_problems() -> Iterator[str]:
    for number, node in list(held.items()):
        if node.id != number:
            yield f"{node} is held under the id {number}"
    for number in this_thread.unswept.keys() - held.keys():
        yield f"node {number} waits for a sync, but no Var holds it"


def _node_problems(node: Node) -> Iterator[str]:
    if node.buffer is None and node.op is None:
        yield f"{node} has neither a value nor an operator"
    if node.buffer is not None and node.buffer.size != math.prod(node.shape):
        yield f"{node} has a buffer of {node.buffer.size} elements"
    if node.buffer is not None and node.inputs:
        yield f"{node} is stored, but keeps its inputs alive"
    if any(source.id >= node.id for source in node.inputs):
        yield f"{node} is older than an input"
    tape = node.tape
    if tape and (tape.id, tape.shape, tape.dtype) != (node.id, node.shape, node.dtype):
        yield f"{node} has the history of another node"


def _history_problems(tapes: list[Tape]) -> Iterator[str]:
    links = Counter((tape, child()) for tape in tapes for child in tape.children or ())
    for tape in tapes:
        parents = set(filter(None, tape.parents))
        if tape.stopped and (tape.op or parents or tape.saved):
            yield f"node {tape.id} is stopped, but keeps its history"
        if any(parent.id >= tape.id for parent in parents):
            yield f"node {tape.id} is older than its history"
        if tape.children is None or tape.op is None or tape.op is SPENT:
            continue
        linked = sum(links[parent, tape] for parent in parents)
        if tape.live_parents != linked or not linked:
            yield f"node {tape.id} counts {tape.live_parents} live parents, and has {linked}"
