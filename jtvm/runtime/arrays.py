"""NumPy arrays entering and leaving the graph."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jtvm.backends import loans
from jtvm.backends.buffer import Buffer
from jtvm.backends.cpu.pool import host_memory
from jtvm.graph import sources
from jtvm.graph.liveness import lock
from jtvm.graph.node import Node
from jtvm.graph.placement import Placement
from jtvm.ir.dtypes import NUMPY
from jtvm.runtime.backlog import backlog
from jtvm.runtime.devices import Device
from jtvm.runtime.recorder import current_recorder, forbid_reading, recorders


def buffer_with(data: NDArray[Any], dtype: str, device: Device | None) -> Buffer:
    """With no device it waits on the host, until a plan shows where it is needed."""
    with lock:
        return Buffer.of(device.pool if device else host_memory.pool, data, dtype)


def from_numpy(data: NDArray[Any], dtype: str, placement: Placement | None = None) -> Node:
    """A node with a copy of `data`, converted as NumPy converts. Rank 0 becomes shape (1,)."""
    device = placement.resolved() if placement else None
    buffer = buffer_with(data, dtype, device)
    if recorders and (recorder := current_recorder()):
        recorder.note_array(buffer, np.asarray(data, NUMPY[dtype]).tobytes(), device)
    backlog.add_bytes(buffer.nbytes)
    node = sources.array(buffer, data.shape or (1,), dtype)
    node.device = placement
    return node


def to_numpy(node: Node) -> NDArray[Any]:
    """A copy of a stored node's value."""
    forbid_reading()
    with lock:
        copy: NDArray[Any] = node.buffer.to_numpy(node.shape)
    return copy


def export(node: Node) -> NDArray[Any]:
    """A writable view of a stored node's buffer, which keeps that alive."""
    forbid_reading()
    with lock:
        loans.settle()
        view: NDArray[Any] = node.buffer.export(node.shape)
    return view
