"""Lets a process fork while its other threads train. The child has only the thread that forked."""

from __future__ import annotations

import os
import threading

from jtvm.graph.liveness import lock
from jtvm.runtime.garbage import collector
from jtvm.runtime.recorder import recorders


def guard_forks() -> None:
    """A fork waits for the plan or the compile that is under way.

    The latest hook runs first, so call this after importing all whose locks a sync may take.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=_forget_other_threads
        )


def _forget_other_threads() -> None:
    lock.release()
    collector.resume()
    for thread in recorders.keys() - {threading.get_ident()}:
        del recorders[thread]
