"""A group of parameters that shows its optimizer's settings where it has none of its own."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from numbers import Real
from types import MappingProxyType
from typing import Any


class InheritingGroup(dict[str, Any]):
    """Only `group[name]` inherits. `in`, `get` and `items` tell what the group itself has set."""

    # Weak, so that an optimizer's state is freed at its `del`.
    _owner: weakref.ref[Any] | None = None
    # What that had when it was freed.
    _last_settings: Mapping[str, Any] = MappingProxyType({})

    @classmethod
    def of(cls, optimizer: object, entries: Mapping[str, Any]) -> InheritingGroup:
        group = cls(entries)
        group._owner = weakref.ref(optimizer)
        return group

    def _inherits_from(self) -> object:
        """The optimizer, which `jit` watches along with the group."""
        return self._owner and self._owner()

    def __missing__(self, name: str) -> Any:
        settings = getattr(self._inherits_from(), "__dict__", self._last_settings)
        if name not in settings or name.startswith("_"):
            raise KeyError(name)
        return settings[name]

    def __getstate__(self) -> None:
        """A copy has no optimizer until the copy of that adopts it."""


def adopt(optimizer: object, groups: list[dict[str, Any]]) -> None:
    """A shallow copy of an optimizer shares the groups, which stay the first one's."""
    for group in groups:
        if isinstance(group, InheritingGroup) and group._inherits_from() is None:
            group._owner = weakref.ref(optimizer)


def leave_settings(optimizer: object) -> None:
    """For groups that outlive their optimizer. They keep its numbers, and none of its state."""
    attributes = vars(optimizer)
    settings = {name: x for name, x in attributes.items() if _is_setting(name, x)}
    for group in attributes.get("param_groups", ()):
        if isinstance(group, InheritingGroup) and group._inherits_from() in (optimizer, None):
            group._last_settings = settings


def _is_setting(name: str, value: object) -> bool:
    items = value if isinstance(value, tuple | list) else [value]
    return not name.startswith("_") and all(isinstance(item, Real) for item in items)
