"""Data entering and leaving the graph, and the state of the memory pool."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from jtvm.backends.arena import host_arena
from jtvm.backends.buffer import Buffer
from jtvm.backends.cpu.pool import host_memory
from jtvm.graph import sources
from jtvm.graph.liveness import lock
from jtvm.graph.node import Node
from jtvm.runtime.backlog import backlog
from jtvm.runtime.recorder import current_recorder, forbid_reading, recorders


def from_numpy(data: NDArray[Any], dtype: str) -> Node:
    """A node with a copy of `data`, converted as NumPy converts. Rank 0 becomes shape (1,)."""
    with lock:
        buffer = Buffer(host_memory.pool, data.size, dtype)
    buffer.elements().reshape(data.shape)[...] = data
    if recorders and (recorder := current_recorder()):
        recorder.note_array(buffer)
    backlog.bytes += buffer.nbytes
    return sources.array(buffer, data.shape or (1,), dtype)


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
        view: NDArray[Any] = node.buffer.export(node.shape)
    return view


def release_idle_memory() -> None:
    """Hand the pool's free blocks and the executor's work space back to the system."""
    with lock:
        host_arena.release()
        host_memory.pool.trim()


def memory_in_use() -> dict[str, int]:
    """Bytes: what the pool has from the system, how much of it is free, and the work space."""
    pool = host_memory.pool
    return {"pool": pool.reserved_bytes, "free": pool.idle_bytes, "arena": host_arena.capacity}
