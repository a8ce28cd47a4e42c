"""Gets values to the memory in which a plan reads them."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter

from jtvm.backends.buffer import Buffer
from jtvm.graph import liveness
from jtvm.graph.node import Node
from jtvm.runtime.default_device import device_of_node
from jtvm.runtime.devices import Device
from jtvm.runtime.recorder import current_recorder

_gpu_of = attrgetter("gpu")
_gpu_of_node = attrgetter("buffer.gpu")


def copied_to(buffer: Buffer, device: Device) -> Buffer:
    """Row-major, since the layouts that suit one device slow another."""
    copy = buffer.copy(device.pool)
    copy.rearrange(None)
    return copy


def run_transfer(node: Node) -> None:
    """Its input must be stored."""
    (source,), device = node.inputs, device_of_node(node)
    node.buffer = copied_to(source.buffer, device)
    if recorder := current_recorder():
        recorder.note_transfer(source, node.buffer, device)
    node.op, node.inputs, source.op = None, (), None
    if node.tape:
        liveness.settle([node.tape])


def are_at_home(leaves: Sequence[Node], device: Device) -> bool:
    return list(map(_gpu_of_node, leaves)).count(device.gpu) == len(leaves)


def move_home(leaves: Sequence[Node], device: Device) -> bool:
    """Move the leaves that are away, and can move. Says whether a layout has changed."""
    has_changed = False
    for leaf in leaves:
        buffer = leaf.buffer
        if buffer.gpu is not device.gpu and not buffer.exports:
            buffer.move_to(device.pool)
            has_changed |= buffer.layout is not None
            buffer.rearrange(None)
    return has_changed


def with_visitors(leaves: Sequence[Node], device: Device) -> list[Node]:
    """The leaves, with a passing copy in the place of each that has to stay in other memory."""
    return [leaf if leaf.buffer.gpu is device.gpu else _visitor(leaf, device) for leaf in leaves]


def _visitor(leaf: Node, device: Device) -> Node:
    node = Node(None, (), leaf.shape, leaf.dtype)
    node.buffer = leaf.buffer.copy(device.pool)
    # To a recording it is the leaf itself.
    node.id, node.buffer.register, leaf.op = leaf.id, leaf.buffer.register, None
    return node


def within_reach(buffers: Sequence[Buffer], device: Device) -> Sequence[Buffer]:
    """`move_home` and `with_visitors` for a replay, which keeps the layouts that it recorded."""
    if list(map(_gpu_of, buffers)).count(device.gpu) == len(buffers):
        return buffers
    for buffer in buffers:
        if buffer.gpu is not device.gpu and not buffer.exports:
            buffer.move_to(device.pool)
    return [each if each.gpu is device.gpu else each.copy(device.pool) for each in buffers]
