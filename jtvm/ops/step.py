"""What an optimizer needs to make a training step one plan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from jtvm.errors import DTypeError
from jtvm.graph.liveness import hold, release
from jtvm.graph.node import Node, Tape
from jtvm.graph.shapes import detach
from jtvm.interrupts import handle_interrupts, uninterrupted
from jtvm.ir.dtypes import FLOATS
from jtvm.runtime import sync as runtime
from jtvm.runtime.backlog import backlog
from jtvm.runtime.garbage import collector
from jtvm.runtime.sync import run_effects as run_effects
from jtvm.settings import flags
from jtvm.var.handle import copy_marks, exchange, keep_placement

if TYPE_CHECKING:
    from jtvm.var.variable import Var


# Each pair is a Var of the state, and the value that the step gives it.
Updates = list[tuple["Var", Node]]


class step_scope:
    """`no_grad`, in which nothing runs by itself: for building a step's gradients and updates."""

    __slots__ = ("_has_paused", "_outer")

    def __enter__(self) -> None:
        handle_interrupts()
        self._outer = flags.no_grad
        flags.__dict__["no_grad"] = 1
        backlog.__enter__()
        self._has_paused = collector.pause()

    def __exit__(self, *exception: object) -> None:
        if self._has_paused:
            collector.resume()
        backlog.__exit__()
        flags.__dict__["no_grad"] = self._outer


def sync_step(updates: Sequence[tuple[Var, Var]], outputs: Sequence[Var] = ()) -> None:
    """Give each first Var the value of its second, and compute those and `outputs` in one plan.

    An updated Var keeps its name and marks and begins a fresh history. Its buffer is overwritten
    if nothing else needs the old value. After an error, every Var has its old value.
    """
    try:
        nodes = [(target, detach(value._node)) for target, value in updates if target._node]
        results = [output._node for output in outputs]
    except AttributeError:
        raise DTypeError("sync_step takes pairs of Vars, and a list of Vars") from None
    commit(nodes, results)
    run_effects()


@uninterrupted
def commit(updates: Updates, results: Sequence[Node]) -> None:
    """`sync_step` for new nodes that nothing else holds, and that have no history.

    The caller ends with `run_effects`, once its own state is in order.
    """
    new = [_successor(target._node, node) for target, node in updates]
    # The runtime counts references, so no variable but `old` may be left with an old node.
    old: list[Node] = []
    for (target, _), node in zip(updates, new, strict=True):
        old.append(target._node)
        target._node = node
        hold(node)
        release(old[-1])
    try:
        runtime.sync_step(old, new, results)
    except BaseException:
        if any(node.buffer is None for node in (*new, *results)):
            for (target, _), node in reversed(list(zip(updates, old, strict=True))):
                exchange(target, node)
        raise


def _successor(old: Node, node: Node) -> Node:
    copy_marks(old, node)
    if node.device is not old.device:
        keep_placement(old, node)
    if old.tape is not None and not old.tape.stopped and node.dtype in FLOATS:
        node.tape = Tape(node)
    return node
