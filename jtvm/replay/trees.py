"""Arguments and results: Vars and plain values, in tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jtvm.var import NanoString, NanoVector

_PLAIN = (type(None), int, float, complex, str, bytes, range, np.generic, NanoString, NanoVector)


def is_plain(value: object) -> bool:
    return isinstance(value, _PLAIN)


def plain_token(value: object) -> Hashable:
    """Tells 1 from 1.0 and True, and 0.0 from -0.0. NaN is equal to itself."""
    return type(value).__name__, repr(value)


class Branch(NamedTuple):
    """A container, with whatever stands for its items."""

    kind: type
    keys: tuple[Hashable, ...] | None
    items: tuple[Any, ...]

    def filled(self, items: Sequence[Any]) -> Any:
        kind: Any = self.kind
        if self.keys is None:
            return kind(*items) if hasattr(kind, "_fields") else kind(items)
        pairs = zip(self.keys, items, strict=True)
        if issubclass(kind, dict):
            return kind(pairs)
        instance = object.__new__(kind)
        for name, item in pairs:
            object.__setattr__(instance, str(name), item)
        return instance


def branch_of(value: Any) -> Branch | None:
    kind = type(value)
    if kind in (tuple, list) or (isinstance(value, tuple) and hasattr(kind, "_fields")):
        return Branch(kind, None, tuple(value))
    if kind in (dict, OrderedDict):
        return Branch(kind, tuple(value), tuple(value.values()))
    if dataclasses.is_dataclass(kind) and not callable(value):
        names = tuple(field.name for field in dataclasses.fields(kind))
        if set(getattr(value, "__dict__", names)) == set(names):
            return Branch(kind, names, tuple(getattr(value, name) for name in names))
    return None


def outline(value: Any, leaf: Callable[[Any], Any], is_leaf: Callable[[Any], bool]) -> Any:
    """Branches in place of the containers, and what `leaf` gives in place of all else."""
    branch = None if is_leaf(value) else branch_of(value)
    if branch is None:
        return leaf(value)
    return branch._replace(items=tuple(outline(item, leaf, is_leaf) for item in branch.items))


def rebuilt(shape: Any, leaf: Callable[[Any], Any]) -> Any:
    """The reverse of `outline`."""
    if type(shape) is not Branch:
        return leaf(shape)
    return shape.filled([rebuilt(item, leaf) for item in shape.items])
