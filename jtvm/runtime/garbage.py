"""Keeps Python's cyclic collector out of stretches that make many objects and no cycles.

Its passes there would find nothing, and would age the graph, which brings on full collections.
"""

from __future__ import annotations

import gc


class _Collector:
    """A collector that the program has switched off is never switched on."""

    def __init__(self) -> None:
        self._is_paused = False

    def pause(self) -> bool:
        """Says whether it was running, in which case the caller must `resume` it."""
        if not gc.isenabled():
            return False
        gc.disable()
        self._is_paused = True
        return True

    def resume(self) -> None:
        """Work that is long, or leaves cycles, ends a pause early."""
        if self._is_paused:
            self._is_paused = False
            gc.enable()


collector = _Collector()
