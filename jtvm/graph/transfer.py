"""The operator that takes a value to another device. No plan has it: the executor copies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from jtvm.graph.autodiff import alias
from jtvm.graph.host import HostCall
from jtvm.graph.node import Node, Op, Tape, apply
from jtvm.graph.placement import Placement


@dataclass(frozen=True, eq=False, slots=True)
class Transfer(Op):
    source: Placement

    has_fixed_gradient = False

    def gradient(self, tape: Tape, dout: Node, position: int) -> Node:
        return transferred(dout, self.source)


_BETWEEN_PLANS = (Transfer, HostCall)


def transferred(x: Node, target: Placement) -> Node:
    """Always a new node. It shares the buffer of an `x` that is there already."""
    if x.device is None or x.device.resolved() is target.resolved():
        node = alias(x)
    else:
        node = apply(Transfer(x.device), (x,), x.shape, x.dtype)
    node.device = target
    return node


def waves_of(pending: Sequence[Node]) -> list[list[Node]]:
    """The transfers and host calls among the nodes, oldest first. Each needs just earlier waves."""
    waves: list[list[Node]] = []
    crossings: dict[Node, int] = {}
    if any(isinstance(node.op, _BETWEEN_PLANS) for node in pending):
        for node in pending:
            count = max([crossings.get(source, 0) for source in node.inputs], default=0)
            crossings[node] = count + isinstance(node.op, _BETWEEN_PLANS)
            if crossings[node] > len(waves):
                waves.append([])
            if crossings[node] > count:
                waves[count].append(node)
    return waves
