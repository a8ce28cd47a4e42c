"""Keeps Ctrl-C out of the code that changes several things which belong together.

Python raises `KeyboardInterrupt` between any two calls, and drops it if that is in a finalizer. The
handler here looks at the stack first, so marking a function costs nothing until Ctrl-C comes. The
innermost mark decides. jtvm's finalizers, and the two ends of its scopes, need none.
"""

from __future__ import annotations

# The wrappers in `signal` try to turn each handler into an enum, which takes longer than a launch.
import _signal as signal  # type: ignore[import-not-found]
import _thread
import threading
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any, Self, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_SPECIAL_METHODS = frozenset({"__del__", "__enter__", "__exit__"})
# By the id of a function's code, which is quicker to hash than the code.
_is_uninterrupted: dict[int, bool] = {}


def uninterrupted(function: F) -> F:
    """Ctrl-C waits for its end. It must be short: its Python then runs many times slower."""
    _is_uninterrupted[id(function.__code__)] = True
    return function


def interruptible(function: F) -> F:
    """Long work or a wait, whose `uninterrupted` callers are ready for it to raise."""
    _is_uninterrupted[id(function.__code__)] = False
    return function


@interruptible
def allow_interrupt() -> None:
    """Raises a Ctrl-C that is waiting."""


def is_main_thread() -> bool:
    """Only that one runs the handlers of signals."""
    return threading.current_thread() is threading.main_thread()


def handle_interrupts() -> None:
    """Take the place of Python's own handler, which a notebook puts back for each cell."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler and is_main_thread():
        signal.signal(signal.SIGINT, _interrupt)


class AnotherInterrupt:
    """A handler that returns one is called again, after the program's next call.

    If the handler sent the signal itself, it would get it before the program could go on.
    """

    __del__ = staticmethod(_thread.interrupt_main)


def _interrupt(number: int, frame: FrameType | None) -> AnotherInterrupt:
    if not _must_wait(frame):
        raise KeyboardInterrupt
    # The program's own handler has called this one, and must not see the same Ctrl-C again.
    if (handler := signal.getsignal(signal.SIGINT)) is not _interrupt:
        signal.signal(signal.SIGINT, partial(_interrupt_in_place_of, handler))
    return AnotherInterrupt()


def _interrupt_in_place_of(handler: Any, number: int, frame: FrameType | None) -> AnotherInterrupt:
    if _must_wait(frame):
        return AnotherInterrupt()
    signal.signal(signal.SIGINT, handler)
    raise KeyboardInterrupt


def _must_wait(frame: FrameType | None) -> bool:
    while frame:
        code = frame.f_code
        must_wait = _is_uninterrupted.get(id(code))
        if must_wait or (code.co_name in _SPECIAL_METHODS and _is_ours(frame)):
            return True
        frame = frame.f_back if must_wait is None else None
    return False


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("jtvm.")


class InterruptsHeldBack:
    """A scope that raises Ctrl-C only at its end, for work too long to be `uninterrupted`."""

    is_interrupted = False
    _handler: Any = None

    def __enter__(self) -> Self:
        if is_main_thread() and callable(signal.getsignal(signal.SIGINT)):
            self._handler = signal.signal(signal.SIGINT, self._hold_back)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._handler:
            signal.signal(signal.SIGINT, self._handler)
        if self.is_interrupted:
            signal.raise_signal(signal.SIGINT)

    def _hold_back(self, *details: object) -> None:
        self.is_interrupted = True
