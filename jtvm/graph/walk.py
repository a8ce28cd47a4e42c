"""One pass over the pending graph, which yields its nodes and a key for its structure."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from jtvm.graph.elementwise import PHILOX, Elementwise
from jtvm.graph.node import Node, by_age
from jtvm.interrupts import interruptible
from jtvm.ir.sizes import typical

_DEEPEST_PRODUCT = 24


@dataclass(slots=True)
class Walk:
    """`pending` is in order of creation, and `leaves`, the stored inputs, in order of use.

    A node's place is its index in `pending`, or the complement of its index in `leaves`.
    Two walks with equal `structure` differ only in their leaves' values and in their arguments.
    """

    pending: list[Node]
    leaves: list[Node]
    structure: tuple[Hashable, ...]
    marked: tuple[int | None, ...]


@interruptible
def walk(roots: Iterable[Node], marked: Iterable[Node]) -> Walk:
    """Walk what the pending `roots` need, and report the places of the `marked` nodes."""
    places = dict.fromkeys(roots, 0)
    pending = list(places)
    for node in pending:
        for source in node.inputs:
            if source.buffer is None and source not in places:
                places[source] = 0
                pending.append(source)
    pending.sort(key=by_age)

    leaves: list[Node] = []
    structure: list[Hashable] = []
    for number, node in enumerate(pending):
        places[node] = number
        structure.append(node.op)
        if node.hints is not None:
            structure.append(node.hints)
        for source in node.inputs:
            place = places.get(source)
            if place is None:
                place = places[source] = ~len(leaves)
                leaves.append(source)
                buffer = source.buffer
                digits = buffer.layout and buffer.layout.digits
                structure.append((source.shape, source.dtype, digits, buffer.is_constant))
            structure.append(place)
    return Walk(pending, leaves, tuple(structure), tuple(map(places.get, marked)))


def in_order(roots: Iterable[Node], known: Iterable[Node] = ()) -> list[Node]:
    """The roots and all that they are computed from, as far as the `known` nodes. Inputs first."""
    found = list(dict.fromkeys(roots))
    seen = {*found, *known}
    for node in found:
        for source in node.inputs:
            if source not in seen:
                seen.add(source)
                found.append(source)
    return sorted(found, key=by_age)


def is_inflated(node: Node) -> bool:
    """Whether the pending node only repeats and combines smaller tensors.

    The product inside a contraction does, and may be far too large to store.
    """
    size, reads_smaller = typical(math.prod(node.shape)), False
    stack, budget = [node], _DEEPEST_PRODUCT
    while stack and budget:
        budget -= 1
        current = stack.pop()
        op = current.op
        if typical(math.prod(current.shape)) < size:
            reads_smaller = True
        elif op is PHILOX:
            return False
        elif op is not None and (op.is_view or isinstance(op, Elementwise)):
            stack += current.inputs
        else:
            return False
    return reads_smaller and not stack
