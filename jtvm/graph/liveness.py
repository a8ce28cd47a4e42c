"""Which nodes the user holds, and which history a gradient could still cross.

Reference counting frees what no held node is computed from. It cannot see the other direction:
history is useless as well once no held node lies *upstream* of it. So a tape that outlives a sync
is linked, weakly, from its parents, and forgets its operator when the last live one dies.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable, Sequence
from sys import getrefcount

from jtvm.errors import GradientError
from jtvm.graph.node import Node, Op, Tape, by_age
from jtvm.interrupts import uninterrupted

# The nodes of all Vars, by id. No two Vars hold the same node.
held: dict[int, Node] = {}


class _Thread(threading.local):
    """A sync leaves other threads' nodes alone: they may be half of a step that is being built."""

    def __init__(self) -> None:
        # The held nodes that were pending when it took them, and that no sync has looked at since.
        self.unswept: dict[int, Node] = {}


this_thread = _Thread()

# What `getrefcount` says of an object that only the sequence being mapped refers to.
(ALONE,) = map(getrefcount, [object()])

# Guards the links between tapes, and the pending graph while a sync reads it.
lock = threading.RLock()
# Tapes whose children have yet to learn that no gradient is of use to them.
_dead: list[Tape] = []


class Spent(Op):
    """Takes the place of an operator that was differentiated without `retain_graph`."""

    def gradient(self, tape: Tape, dout: Node, position: int) -> Node:
        raise GradientError(
            "this part of the graph was already differentiated, and its history was dropped; "
            "pass retain_graph=True to the earlier grad, backward or step, or detach the value"
        )


SPENT = Spent()


def hold(node: Node) -> None:
    if node.buffer is None:
        node.unswept = unswept = this_thread.unswept
        unswept[node.id] = node
    held[node.id] = node


def mark_swept(nodes: Iterable[Node | None]) -> None:
    for node in nodes:
        if node and node.unswept:
            node.unswept.pop(node.id, None)


def release(node: Node) -> None:
    """The node's Var is gone, or holds another node."""
    held.pop(node.id, None)
    if node.unswept:
        node.unswept.pop(node.id, None)
    tape = node.tape
    if tape is not None and tape.children and not tape.live_parents:
        _died(tape)


def stop(node: Node) -> None:
    """Let no gradient pass the node, in expressions that were built earlier too."""
    stop_tape(node.tape)


@uninterrupted
def stop_tape(tape: Tape | None) -> None:
    if tape is not None and not tape.stopped:
        tape.stopped = True
        _forget(tape)
        _died(tape)


def spend(crossed: Sequence[Tape], history: Sequence[Tape]) -> None:
    """Drop what the crossed tapes saved. Their parents stay, to tell a later `grad` from a zero."""
    if SPENT in [tape.op for tape in history]:
        _shorten_spent(history)
    for tape in crossed:
        tape.op, tape.saved = SPENT, ()


def _shorten_spent(history: Sequence[Tape]) -> None:
    """Point spent tapes straight at their held ancestors, lest carried state chain all steps."""
    ancestors: dict[Tape | None, frozenset[Tape]] = {}
    for tape in history:
        above = frozenset().union(*(ancestors.get(parent, ()) for parent in tape.parents))
        if tape.op is SPENT:
            tape.parents = list(above)
        ancestors[tape] = frozenset({tape}) if tape.id in held else above


def _is_live(tape: Tape) -> bool:
    """Whether a gradient that gets here could be of use."""
    return not tape.stopped and (tape.id in held or tape.live_parents > 0)


@uninterrupted
def settle(tapes: Iterable[Tape]) -> None:
    """Link the tapes and their ancestors, and cut those that have nothing held upstream."""
    if _dead:
        _bury_the_dead()
    fresh = []
    for tape in tapes:
        if tape.children is None and tape.op is not SPENT:
            tape.children = []
            fresh.append(tape)
    if not fresh:
        return
    for tape in fresh:
        for parent in tape.parents:
            if parent is not None and parent.children is None and parent.op is not SPENT:
                parent.children = []
                fresh.append(parent)
    fresh.sort(key=by_age)
    for tape in fresh:
        for parent in tape.parents:
            if parent is not None and parent.children is not None and _is_live(parent):
                tape.live_parents += 1
                _link(parent.children, tape)
        if not tape.live_parents:
            _forget(tape)


def count_saved_values(pending: Sequence[Node], overwritten: Iterable[Node]) -> None:
    """Make the reference counts show what tapes have saved of values that a step overwrites.

    A tape that saves all of a node's inputs shares the node's tuple, which adds no reference.
    """
    if not [node for node in pending if node.tape and node.tape.saved is node.inputs]:
        return
    affected = set(overwritten)
    for node in pending:
        if not affected.isdisjoint(node.inputs):
            affected.add(node)
            if node.tape and node.tape.saved is node.inputs:
                node.tape.saved = (*node.inputs,)


def _link(children: list[weakref.ref[Tape]], tape: Tape) -> None:
    count = len(children)
    if count >= 8 and count & (count - 1) == 0:
        alive = [child for child in children if child() is not None]
        if len(alive) <= count // 2:
            children[:] = alive
    children.append(weakref.ref(tape))


def _forget(tape: Tape) -> None:
    spent = [parent for parent in tape.parents if parent and parent.op is SPENT]
    tape.op = SPENT if spent and not tape.stopped else None
    tape.parents = spent if tape.op else ()
    tape.saved = ()
    tape.live_parents = 0


def _died(tape: Tape) -> None:
    _dead.append(tape)
    # A finalizer must not wait: it may be running on a thread that the lock's owner waits for.
    if lock.acquire(blocking=False):
        try:
            _bury_the_dead()
        finally:
            lock.release()


def _bury_the_dead() -> None:
    while _dead:
        tape = _dead.pop()
        links, tape.children = tape.children, tape.children and []
        for child in filter(None, [link() for link in links or ()]):
            child.live_parents -= 1
            if child.live_parents == 0:
                _forget(child)
                if child.id not in held:
                    _dead.append(child)
