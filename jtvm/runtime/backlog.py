"""How much work has piled up since the last sync, so that a loop that never syncs is bounded."""

from __future__ import annotations

MAX_VARS = 20_000
MAX_BYTES = 1 << 30


class Backlog:
    """Counts the Vars made, and the bytes copied in, since all pending work last ran."""

    __slots__ = ("bytes", "paused", "vars")

    def __init__(self) -> None:
        self.paused = 0
        self.clear()

    def clear(self) -> None:
        self.vars = self.bytes = 0

    def add_var(self) -> bool:
        """Count a new Var, and say whether it is time to `flush`."""
        self.vars += 1
        return (self.vars > MAX_VARS or self.bytes > MAX_BYTES) and not self.paused

    def __enter__(self) -> None:
        """Keep a graph that must run as one plan from being flushed while it is built."""
        self.paused += 1

    def __exit__(self, *exception: object) -> None:
        self.paused -= 1


backlog = Backlog()
