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
            elif argument is not None:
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

    def extend(self, mods: Iterable[Layer]) -> Self:
        for mod in list(mods):
            self.append(mod)
        return self

    __iadd__ = extend

    def __add__(self, other: Iterable[Layer]) -> Sequential:
        return Sequential([*self, *other])

    def insert(self, index: int, mod: Layer) -> Self:
        """Layers that are named by their position get their new one."""
        pairs = list(self.append(mod).items())
        added = pairs.pop()
        pairs.insert(index, added)
        self._renumber(pairs)
        return self

    def pop(self, idx: int | str = -1) -> Layer:
        layer = self.layers.pop(self._name_at(idx))
        self._renumber(list(self.items()))
        return layer

    def __delitem__(self, idx: int | str | slice) -> None:
        gone = list(self.layers)[idx] if isinstance(idx, slice) else [self._name_at(idx)]
        self._renumber([pair for pair in self.items() if pair[0] not in gone])

    def _renumber(self, pairs: list[tuple[str, Layer]]) -> None:
        self.layers = {
            str(n) if name.isdecimal() else name: layer for n, (name, layer) in enumerate(pairs)
        }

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

    def _shown_members(self) -> list[tuple[str, Any]]:
        return [(n, m) for n, m in self._members() if n in self.layers or isinstance(m, Module)]

    def extra_repr(self) -> str:
        return ""


ModuleList = Sequential


class ModuleDict(Module):
    """Modules by name. As in a dict, iterating gives the names."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] = ()) -> None:
        self.layers: dict[str, Module] = {}
        self.update(modules)

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]]) -> None:
        for name, module in dict(modules).items():
            self[name] = module

    def add_module(self, name: str, module: Module) -> Self:
        if not isinstance(name, str) or not isinstance(module, Module):
            raise DTypeError(f"ModuleDict takes strings and modules, not {name!r} and {module!r}")
        self.layers[name] = module
        return self

    def pop(self, name: str) -> Module:
        return self.layers.pop(name)

    def keys(self) -> KeysView[str]:
        return self.layers.keys()

    def values(self) -> ValuesView[Module]:
        return self.layers.values()

    def items(self) -> ItemsView[str, Module]:
        return self.layers.items()

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[str]:
        return iter(self.layers)

    def __getitem__(self, name: str) -> Module:
        return self.layers[name]

    def __setitem__(self, name: str, module: Module) -> None:
        self.add_module(name, module)

    def __delitem__(self, name: str) -> None:
        del self.layers[name]

    __getattr__ = Sequential.__getattr__

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Module):
            self[name] = value
        else:
            super().__setattr__(name, value)

    def _members(self) -> Iterable[tuple[str, Any]]:
        return [*self.layers.items(), *vars(self).items()]

    def extra_repr(self) -> str:
        return ""
