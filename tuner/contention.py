"""Notices when other programs compete for the cores on which candidates are timed."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

_ENOUGH_NANOSECONDS = 2e9
_BUSY_SHARE = 0.25


def _running_and_waiting() -> tuple[int, int]:
    """The nanoseconds that this process's threads had a core, and wanted one. Only Linux tells."""
    running = waiting = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with contextlib.suppress(OSError, ValueError):
            ran, waited, *_ = map(int, path.read_text().split())
            running, waiting = running + ran, waiting + waited
    return running, waiting


class Contention:
    def __init__(self) -> None:
        self._running = self._waiting = 0
        self.was_just_high = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        before = _running_and_waiting()
        yield
        running, waiting = _running_and_waiting()
        running, waiting = running - before[0], waiting - before[1]
        self._running, self._waiting = self._running + running, self._waiting + waiting
        self.was_just_high = waiting > _BUSY_SHARE * running

    @property
    def is_high(self) -> bool:
        return self._running > _ENOUGH_NANOSECONDS and self._waiting > _BUSY_SHARE * self._running
