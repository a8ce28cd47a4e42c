"""Learns from Python's audit events that a program is about to write, replace or remove a file."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from jtvm.disk.atomic import AUDIT_EVENT

# For each event, which of its arguments is the file.
_EVENTS = {
    "open": 0,
    "os.rename": 1,
    "os.remove": 0,
    "os.truncate": 0,
    "shutil.rmtree": 0,
    AUDIT_EVENT: 0,
}
# Their files are caches and scratch files. One that is renamed later is noticed then.
_HOUSEKEEPERS = (
    "jtvm.backends.",
    "jtvm.runtime.cpp.",
    "jtvm.tuner.",
    "tempfile.",
    "multiprocessing.synchronize.",
    "multiprocessing.heap.",
    "logging.",
)


def before_writes(is_on: Callable[[], bool], action: Callable[[str], object]) -> None:
    """For the rest of the process. Appending, as to a log, is no write, nor is C code seen."""

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event not in _EVENTS or not is_on() or (event == "open" and not _overwrites(args[2])):
            return
        file = args[_EVENTS[event]]
        if isinstance(file, int) or _is_housekeeping(sys._getframe(1)):
            return
        path = Path(os.fsdecode(file))
        is_device = path.is_char_device() or path.is_fifo() or path.is_relative_to("/dev/fd")
        if "__pycache__" not in path.parts and not is_device:
            action(str(path))

    sys.addaudithook(audit)


def _overwrites(mode: int) -> bool:
    return bool(mode & (os.O_WRONLY | os.O_RDWR)) and not mode & os.O_APPEND


def _is_housekeeping(frame: FrameType | None) -> bool:
    while frame:
        if f"{frame.f_globals.get('__name__')}.".startswith(_HOUSEKEEPERS):
            return True
        frame = frame.f_back
    return False
