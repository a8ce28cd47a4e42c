"""The line of the user's program that made each node, while that is being recorded.

Recording swaps the source of node ids for one whose ids carry their line. So a node has no field
for it, its tape inherits it, and a program that is not profiled pays nothing.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable, Iterator

from jtvm.graph.node import Node, Tape, count_id, take_ids_from
from jtvm.log import user_line
from jtvm.settings import while_flag_is_set

_BACKWARD = " (backward)"


class _IdWithLine(int):
    line: str
    marks: tuple[str, ...]


class _Credit(threading.local):
    # That of the operator whose gradient is being built.
    line: str | None = None
    # The names of the `marking` scopes around that operator, or around the code that runs.
    marks: tuple[str, ...] = ()


_credit = _Credit()
_recordings: list[None] = []


def _id_with_line() -> int:
    number = _IdWithLine(count_id())
    number.line = _credit.line or user_line()
    number.marks = _credit.marks
    return number


@contextlib.contextmanager
def recording() -> Iterator[None]:
    _recordings.append(None)
    take_ids_from(_id_with_line)
    try:
        yield
    finally:
        _recordings.pop()
        if not _recordings:
            take_ids_from(count_id)


while_flag_is_set("trace_py_var", recording)


@contextlib.contextmanager
def marking(name: str) -> Iterator[None]:
    outer = _credit.marks
    _credit.marks = (*outer, name)
    try:
        yield
    finally:
        _credit.marks = outer


def is_recording() -> bool:
    return bool(_recordings)


def line_of(item: Node | Tape) -> str | None:
    """`file:line`, or None if it was made while nothing was recorded."""
    return item.id.line if isinstance(item.id, _IdWithLine) else None


def marks_of(item: Node | Tape) -> tuple[str, ...]:
    return item.id.marks if isinstance(item.id, _IdWithLine) else ()


def crediting(tapes: Iterable[Tape]) -> Iterable[Tape]:
    """The tapes. What is made during the turn of one is put down to the line that made that."""
    return _in_turn(tapes) if _recordings else tapes


def _in_turn(tapes: Iterable[Tape]) -> Iterator[Tape]:
    outer, outer_marks = _credit.line, _credit.marks
    try:
        for tape in tapes:
            line = line_of(tape)
            _credit.line = line and line.removesuffix(_BACKWARD) + _BACKWARD
            _credit.marks = (*outer_marks, *marks_of(tape))
            yield tape
    finally:
        _credit.line, _credit.marks = outer, outer_marks
