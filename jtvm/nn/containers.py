"""Modules that hold a list of others."""

from __future__ import annotations

from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from jtvm.errors import DTypeError, IndexingError
from jtvm.nn.module import Module

Layer = Callable[..., Any]


class Sequential(Module):
    """Calls its layers in order, each on the result of the one before.

    An argument is a layer, a list of layers, or a dict of named layers. The others are named by
    their position. Any function can be a layer.
    """

    def __init__(self, *args: Layer | Iterable[Layer] | Mapping[str, Layer]) -> None:
        self.layers: dict[str, Layer] = {}
        for argument in args:
            if isinstance(argument, Mapping):
                for name, layer in argument.items():
                    self.add_module(name, layer)
            elif isinstance(argument, Iterable) and not callable(argument):
                for layer in argument:
                    self.append(layer)
            else:
                self.append(argument)

    def execute(self, x: Any) -> Any:
        for layer in self.layers.values():
            x = layer(x)
        return x

    def add_module(self, name: str, mod: Layer) -> Self:
        if isinstance(mod, type) or not callable(mod):
            raise DTypeError(
                f"{type(self).__name__} takes instances of modules, or functions, not {mod!r}"
            )
        self.layers[str(name)] = mod
        return self

    def append(self, mod: Layer) -> Self:
        number = len(self.layers)
        while str(number) in self.layers:
            number += 1
        return self.add_module(str(number), mod)

    def keys(self) -> KeysView[str]:
        return self.layers.keys()

    def values(self) -> ValuesView[Layer]:
        return self.layers.values()

    def items(self) -> ItemsView[str, Layer]:
        return self.layers.items()

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self.layers.values())

    def __getitem__(self, idx: int | str | slice) -> Any:
        if isinstance(idx, slice):
            return Sequential(dict(list(self.layers.items())[idx]))
        return self.layers[self._name_at(idx)]

    def __setitem__(self, idx: int | str, mod: Layer) -> None:
        self.add_module(self._name_at(idx), mod)

    def _name_at(self, idx: int | str) -> str:
        names = list(self.layers)
        if idx not in (names if isinstance(idx, str) else range(-len(names), len(names))):
            raise IndexingError(f"{type(self).__name__} has the layers {names}, and no {idx!r}")
        return idx if isinstance(idx, str) else names[idx]

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["layers"][name]
        except KeyError:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}") from None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("layers", ()):
            self.add_module(name, value)
        else:
            super().__setattr__(name, value)

    def _members(self) -> Iterable[tuple[str, Any]]:
        return [*self.layers.items(), *vars(self).items()]

    def extra_repr(self) -> str:
        return ""


ModuleList = Sequential
