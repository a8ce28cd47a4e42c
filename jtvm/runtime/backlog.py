"""How much work has piled up since the last sync, so that a loop that never syncs is bounded."""

from __future__ import annotations

import threading

MAX_VARS = 20_000
MAX_BYTES = 1 << 30


class Backlog(threading.local):
    """Counts the Vars that a thread has made, and the bytes copied in, since its work last ran."""

    def __init__(self) -> None:
        self.paused = 0
        self.clear()

    def clear(self) -> None:
        self._vars = self._bytes = 0

    def add_bytes(self, count: int) -> None:
        self._bytes += count
        if self._bytes > MAX_BYTES:
            self._vars = MAX_VARS

    def add_var(self) -> bool:
        """Count a new Var, and say whether it is time to `flush`."""
        self._vars = count = self._vars + 1
        return count > MAX_VARS and not self.paused

    def __enter__(self) -> None:
        """Keep a graph that must run as one plan from being flushed while it is built."""
        self.paused += 1

    def __exit__(self, *exception: object) -> None:
        self.paused -= 1


backlog = Backlog()
