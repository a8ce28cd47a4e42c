"""Lets a process fork while its other threads train. The child has only the thread that forked."""

from __future__ import annotations

import os
import threading

from jtvm.graph.liveness import lock
from jtvm.runtime.devices import making_devices
from jtvm.runtime.garbage import collector
from jtvm.runtime.recorder import recorders
from jtvm.tuner.database import connected

# A fork takes them in the order that a sync does. A lock with a hook of its own would be taken in
# the order of the imports, and a fork that held it could wait for a sync that needs it.
_LOCKS = (lock, making_devices, connected)


def guard_forks() -> None:
    """A fork waits for the plan, the compile or the transaction that is under way.

    The latest hook runs first, so call this after importing all whose locks a sync may take.
    """
    if hasattr(os, "register_at_fork"):
        for each in reversed(_LOCKS):
            os.register_at_fork(
                before=each.acquire, after_in_parent=each.release, after_in_child=each.release
            )
        os.register_at_fork(after_in_child=_forget_other_threads)


def _forget_other_threads() -> None:
    collector.resume()
    for thread in recorders.keys() - {threading.get_ident()}:
        del recorders[thread]
