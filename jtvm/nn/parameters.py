"""Parameters by themselves, and in lists and dicts."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from jtvm.errors import DTypeError, IndexingError
from jtvm.nn.module import Module
from jtvm.var import Var, as_var

Key = int | str


def Parameter(data: Any, requires_grad: bool = True) -> Var:
    """A new Var with the value of `data` and no history. Any Var of a module is a parameter."""
    parameter = as_var(data).detach()
    parameter.requires_grad = requires_grad
    return parameter


class ParameterList(Module):
    """Vars that are part of the tree, unlike those of a plain list or dict.

    An argument is a Var, a list of Vars, or a dict of named Vars. The others are named by their
    position. Iterating gives the Vars.
    """

    def __init__(self, *args: Var | Iterable[Var] | Mapping[Any, Var] | None) -> None:
        self.params: dict[Key, Var] = {}
        for argument in args:
            if isinstance(argument, Mapping):
                self.update(argument)
            elif isinstance(argument, Iterable) and not isinstance(argument, Var):
                self.extend(argument)
            elif argument is not None:
                self.append(argument)

    def add_param(self, name: Key, var: Var) -> Self:
        if not isinstance(var, Var):
            raise DTypeError(f"{type(self).__name__} takes Vars, not a {type(var).__name__}")
        self.params[self._known(name)] = var
        return self

    def append(self, var: Var) -> Self:
        number = len(self.params)
        while number in self:
            number += 1
        return self.add_param(number, var)

    def extend(self, variables: Iterable[Var]) -> Self:
        for var in list(variables):
            self.append(var)
        return self

    def update(self, variables: Mapping[Any, Var]) -> Self:
        for name, var in variables.items():
            self.add_param(name, var)
        return self

    def keys(self) -> KeysView[Key]:
        return self.params.keys()

    def values(self) -> ValuesView[Var]:
        return self.params.values()

    def items(self) -> ItemsView[Key, Var]:
        return self.params.items()

    def __len__(self) -> int:
        return len(self.params)

    def __iter__(self) -> Iterator[Var]:
        return iter(self.params.values())

    def __contains__(self, item: Key | Var) -> bool:
        if isinstance(item, Var):
            return any(var is item for var in self)
        return self._known(item) in self.params

    def _known(self, name: Key) -> Key:
        """`0` and `"0"` have one path, and so are one key."""
        if name in self.params:
            return name
        other = int(name) if isinstance(name, str) and name.isdecimal() else str(name)
        return other if other in self.params and str(other) == str(name) else name

    def _key_at(self, idx: Key) -> Key:
        """A name, or else a position."""
        if idx not in self and idx in range(-len(self), len(self)):
            return list(self.params)[int(idx)]
        return self._known(idx)

    def __getitem__(self, idx: Key | slice) -> Any:
        if isinstance(idx, slice):
            return ParameterList(list(self)[idx])
        if (key := self._key_at(idx)) not in self.params:
            raise IndexingError(f"{type(self).__name__} has {list(self.params)}, and no {idx!r}")
        return self.params[key]

    def __setitem__(self, idx: Key, var: Var) -> None:
        self.add_param(self._key_at(idx) if isinstance(idx, int) and idx < 0 else idx, var)

    def _members(self) -> Iterable[tuple[str, Any]]:
        return [*((str(key), var) for key, var in self.params.items()), *vars(self).items()]

    def extra_repr(self) -> str:
        return ", ".join(f"{key}: {var.peek()}" for key, var in self.params.items())


ParameterDict = ParameterList
