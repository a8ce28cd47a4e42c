"""Making pending Vars run, and getting their values out."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from numpy.typing import NDArray

from jtvm.errors import DTypeError
from jtvm.graph.effects import add_effect
from jtvm.graph.node import Node
from jtvm.runtime import sync as runtime
from jtvm.runtime.arrays import to_numpy
from jtvm.runtime.fetching import start_download
from jtvm.runtime.recorder import forbid_reading
from jtvm.var.handle import Handle
from jtvm.var.operands import Operand, as_node


def _nodes(variables: Iterable[Operand] | Handle) -> list[Node]:
    return [variables._node] if isinstance(variables, Handle) else list(map(as_node, variables))


def sync(
    vars: Iterable[Operand] | Handle = (), device_sync: bool = False, weak_sync: bool = True
) -> None:
    """Compute the Vars in one plan. A weak sync adds earlier ones that no operator consumes."""
    runtime.sync(_nodes(vars), weak_sync)
    if device_sync:
        runtime.wait_for_devices()


def sync_all(device_sync: bool = False) -> None:
    """Compute all Vars that no operator consumes, and run the callbacks of `fetch`.

    On a GPU the work is only queued, unless `device_sync` waits for it.
    """
    runtime.sync_all()
    if device_sync:
        runtime.wait_for_devices()


def fetch_sync(vars: Iterable[Operand] | Handle) -> list[NDArray[Any]]:
    """Copies of the values, computed in one plan."""
    nodes = _nodes(vars)
    runtime.sync(nodes)
    return [to_numpy(node) for node in nodes]


def fetch(*args: Any) -> None:
    """`fetch(a, b, ..., callback)` returns at once. The callback runs by the next `sync_all`.

    It gets the Vars as arrays, and the other arguments as they are.
    """
    if not args or not callable(args[-1]):
        raise DTypeError("the last argument of fetch must be the callback")
    forbid_reading()
    callback = args[-1]
    places = [n for n, arg in enumerate(args[:-1]) if isinstance(arg, Handle)]
    others = [None if isinstance(arg, Handle) else arg for arg in args[:-1]]

    def deliver(arrays: list[NDArray[Any]]) -> None:
        for place, array in zip(places, arrays, strict=True):
            others[place] = array
        callback(*others)

    add_effect(tuple(args[place]._node for place in places), partial(start_download, deliver))
    runtime.run_ready_effects()
