"""The values that `jt.fetch` asked for, on their way to the host and to their callbacks."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from jtvm.backends.buffer import Arrival
from jtvm.graph.liveness import lock
from jtvm.graph.node import Node
from jtvm.runtime.recorder import current_recorder

Callback = Callable[[list[NDArray[Any]]], None]


class _Delivery(NamedTuple):
    arrivals: list[Arrival]
    callback: Callback


# Oldest first.
deliveries: deque[_Delivery] = deque()


def start_download(callback: Callback, nodes: Sequence[Node]) -> None:
    deliveries.append(_Delivery([node.buffer.download(node.shape) for node in nodes], callback))


def deliver(wait: bool) -> None:
    """Run the callbacks in order: all of them, or as far as their data has arrived."""
    # A recording would take what a callback does for part of its function.
    while deliveries and not current_recorder():
        with lock:
            if not deliveries or not (wait or all(a.is_ready for a in deliveries[0].arrivals)):
                return
            arrivals, callback = deliveries.popleft()
            arrays = [arrival.result() for arrival in arrivals]
        callback(arrays)
