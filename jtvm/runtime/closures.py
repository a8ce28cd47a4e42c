"""What a Python function closes over, which tells whether another can stand for it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from types import FunctionType, MethodType
from typing import Any

_DEEPEST = 8


def identity(value: Any, depth: int = _DEEPEST) -> object:
    """Equal for two closures of the same code over the same objects, or over equal numbers."""
    if isinstance(value, int | float | str | None):
        return type(value), repr(value)
    parts = _parts_of(value) if depth else None
    if parts is None:
        return id(value)
    return type(value), *(identity(part, depth - 1) for part in parts)


def reached_from(value: Any, depth: int = _DEEPEST) -> Iterator[object]:
    """The value, and all that its `identity` is made of."""
    yield value
    for part in (_parts_of(value) or ()) if depth else ():
        yield from reached_from(part, depth - 1)


def _parts_of(value: Any) -> Sequence[Any] | None:
    if isinstance(value, tuple):
        return value
    if isinstance(value, partial):
        return value.func, value.args, *value.keywords.items()
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if not isinstance(value, FunctionType):
        return None
    try:
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
    except ValueError:
        return None
    return value.__code__, value.__defaults__, value.__kwdefaults__, *cells
