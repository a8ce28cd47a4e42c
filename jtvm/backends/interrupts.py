"""Keeps Ctrl-C from stopping Python between two kernels of a plan."""

from __future__ import annotations

# The wrappers in `signal` try to turn each handler into an enum, which takes longer than a launch.
import _signal as signal  # type: ignore[import-not-found]
import threading
from typing import Any, Self


class InterruptsHeldBack:
    """A scope that raises Ctrl-C only at its end."""

    is_interrupted = False
    _handler: Any = None

    def __enter__(self) -> Self:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and callable(signal.getsignal(signal.SIGINT)):
            self._handler = signal.signal(signal.SIGINT, self._hold_back)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._handler:
            signal.signal(signal.SIGINT, self._handler)
        if self.is_interrupted:
            signal.raise_signal(signal.SIGINT)

    def _hold_back(self, *details: object) -> None:
        self.is_interrupted = True
