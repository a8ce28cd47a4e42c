"""Log lines: written to standard error or to `log_file`, and captured by `log_capture_scope`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jtvm.errors import ArgumentError, JtvmError
from jtvm.settings import flag_scope, flags

Entry = dict[str, str]

_captures: list[list[Entry]] = []


def _verbosity_limit(place: str) -> int:
    """`log_v`, or the number of the shortest entry of `log_vprefix` that starts `place`."""
    entries = (entry.strip().partition("=") for entry in flags.log_vprefix.split(",") if entry)
    matches = [(len(prefix), limit) for prefix, _, limit in entries if place.startswith(prefix)]
    if not matches:
        return flags.log_v
    try:
        return int(min(matches)[1])
    except ValueError:
        raise ArgumentError(
            f"log_vprefix must look like 'op.cc=100,exe=10', not {flags.log_vprefix!r}"
        ) from None


def is_verbose() -> bool:
    """Whether a line above verbosity 0 may be logged, and so is worth composing."""
    return bool(flags.log_v or flags.log_vprefix)


def log(level: str, message: str, verbosity: int = 0, depth: int = 1, channel: str = "") -> None:
    """Log `message` at level `i`, `w` or `e`, for the source line `depth` calls up.

    A `channel` stands in for the file's name, where programs select lines by Jittor's names.
    """
    frame = sys._getframe(depth)
    name, lineno = channel or Path(frame.f_code.co_filename).name, str(frame.f_lineno)
    if verbosity > _verbosity_limit(f"{name}:{lineno}"):
        return
    for entries in _captures:
        entries.append(
            {
                "level": level,
                "verbose": str(verbosity),
                "name": name,
                "lineno": lineno,
                "msg": message,
            }
        )
    if not flags.log_silent:
        _write(f"[{level} {name}:{lineno}] {message}\n")


def _write(line: str) -> None:
    if flags.log_file:
        try:
            with Path(flags.log_file).open("a", encoding="utf-8", errors="replace") as file:
                file.write(line)
        except (OSError, ValueError) as error:
            line = f"[w log.py] cannot write to log_file: {error}\n{line}"
        else:
            return
    # Standard error may be a file on the full disk that the line warns of.
    with contextlib.suppress(OSError):
        sys.stderr.write(line)


class LOG:
    """Log from a program: `i`, `w` and `e` by level, `v` and `vv` at verbosity 1 and 10."""

    @staticmethod
    def i(*words: object) -> None:
        log("i", " ".join(map(str, words)), depth=2)

    @staticmethod
    def w(*words: object) -> None:
        log("w", " ".join(map(str, words)), depth=2)

    @staticmethod
    def e(*words: object) -> None:
        log("e", " ".join(map(str, words)), depth=2)

    @staticmethod
    def v(*words: object) -> None:
        log("i", " ".join(map(str, words)), verbosity=1, depth=2)

    @staticmethod
    def vv(*words: object) -> None:
        log("i", " ".join(map(str, words)), verbosity=10, depth=2)


@contextlib.contextmanager
def log_capture_scope(**values: Any) -> Iterator[list[Entry]]:
    """A flag scope that yields a list, and fills it on exit with what was logged inside."""
    if _captures:
        raise JtvmError("log_capture_scope does not nest")
    logs: list[Entry] = []
    _captures.append([])
    try:
        with flag_scope(**values):
            yield logs
    finally:
        logs.extend(_captures.pop())


def user_line() -> str:
    """`file:line` of the innermost caller outside jtvm."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "jtvm":
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
