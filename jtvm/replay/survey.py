"""All that a function can reach in Python, described by value, and a quick check that it holds.

The survey follows closures, globals, and the attributes that the reached code names. What it
finds lies in *places*: a key of a dict, an index of a list, or an attribute.
"""

from __future__ import annotations

import functools
import random
import sys
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Sequence
from itertools import chain, repeat
from operator import is_
from types import (
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from jtvm.ops.gradient_hooks import registrations
from jtvm.replay.code import is_users, names_in, package_of
from jtvm.replay.trees import is_plain, plain_token
from jtvm.var import Var

# Larger containers and arrays are known by their identity and length alone.
LONGEST_CONTAINER = 4096
LARGEST_ARRAY_BYTES = 1 << 16
_DEEPEST = 80
# Code with one of these may read any attribute.
_REFLECTION = frozenset({"getattr", "vars", "__dict__", "attrgetter"})
_NEVER_CALLED = frozenset({"__init__", "__new__", "__repr__", "__str__", "__del__"})
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_MISSING = object()


class Same:
    """Equal only for the same object, whatever that says of equality."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


class Place(NamedTuple):
    holder: Any
    key: Any
    is_attribute: bool = False

    def read(self) -> Any:
        if self.is_attribute:
            return getattr(self.holder, self.key, _MISSING)
        if isinstance(self.holder, dict):
            return dict.get(self.holder, self.key, _MISSING)
        return self.holder[self.key]

    def write(self, value: Any) -> None:
        if self.is_attribute:
            setattr(self.holder, self.key, value)
        else:
            self.holder[self.key] = value


class Survey:
    """Equal `tokens` mean equal surroundings, whose `places`, `vars` and `objects` line up.

    An object with the method `_live_places` has places that change from step to step and that it
    deals with by itself, in `_before_replay`. They are left out, unless the user's code names them.
    """

    def __init__(self, roots: Sequence[object], names: frozenset[str]) -> None:
        self.roots, self.names = roots, names
        self._registrations = registrations[0]
        while (found := self._look()) != self.names:
            self.names = found
        # Each kind of place is read by one call that runs no Python.
        keyed = [n for n, p in enumerate(self.places) if isinstance(p.holder, dict)]
        named = [n for n, p in enumerate(self.places) if p.is_attribute]
        listed = sorted(set(range(len(self.places))).difference(keyed, named))
        self._keyed, self._named = (
            ([self.places[n].holder for n in kind], [self.places[n].key for n in kind])
            for kind in (keyed, named)
        )
        listed.sort(key=lambda n: (self._numbers[id(self.places[n].holder)], self.places[n].key))
        self._lists.sort(key=lambda holder: self._numbers[id(holder)])
        self._order = [*keyed, *named, *listed]
        self._expected = [self._found[n] for n in self._order]
        del self._found
        self._lengths = list(map(len, self._sized))

    def _look(self) -> frozenset[str]:
        self.tokens: list[Any] = []
        self.places: list[Place] = []
        self.live_places: list[Place] = []
        self.vars: list[Var] = []
        self.objects: list[Any] = []
        self.live_objects: list[Any] = []
        self.generators: list[Any] = []
        # How many places and tuples hold each Var, by its id.
        self.mentions: Counter[int] = Counter()
        self._found: list[Any] = []
        self._numbers: dict[int, int] = {}
        self._var_numbers: dict[int, int] = {}
        self._taken: set[tuple[int, Hashable]] = set()
        self._lists: list[Any] = []
        self._sized: list[Any] = []
        self._sets: list[tuple[set[Any], frozenset[Any]]] = []
        self._arrays: list[tuple[Any, bytes]] = []
        self._seen_names = set(self.names)
        for root in self.roots:
            self._visit("", root, 0)
        return frozenset(self._seen_names)

    def starts_at(self, others: Sequence[object]) -> bool:
        """Whether these are the roots after the first."""
        return len(others) + 1 == len(self.roots) and all(map(is_, self.roots[1:], others))

    def holds(self) -> bool:
        """Whether every place still has the very same object."""
        if self._registrations != registrations[0] or not self.has_its_shape():
            return False
        current = chain(
            map(dict.get, *self._keyed, repeat(_MISSING)),
            map(getattr, *self._named, repeat(_MISSING)),
            *self._lists,
        )
        return all(map(is_, current, self._expected))

    def has_its_shape(self) -> bool:
        """Whether nothing but the contents of places has changed."""
        if list(map(len, self._sized)) != self._lengths:
            return False
        for live, frozen in self._sets:
            if live != frozen:
                return False
        return not self._arrays or all(array.tobytes() == data for array, data in self._arrays)

    def changes(self) -> list[tuple[int, Any, Any]]:
        """The number of each place that holds another object now, and the old and the new one."""
        pairs = sorted(zip(self._order, self._expected, strict=True), key=lambda pair: pair[0])
        return [(n, old, new) for n, old in pairs if (new := self.places[n].read()) is not old]

    def number_of(self, value: object) -> int | None:
        """Its place in `objects`."""
        return self._numbers.get(id(value))

    def _visit(self, label: Hashable, value: Any, depth: int) -> None:
        note = self.tokens.append
        if isinstance(value, Var):
            self.mentions[id(value)] += 1
            number = self._var_numbers.setdefault(id(value), len(self.vars))
            if number == len(self.vars):
                self.vars.append(value)
                for hook in value._gradient_hooks:
                    self._visit(label, hook, depth + 1)
            note((label, "var", number))
        elif is_plain(value):
            note((label, plain_token(value)))
        elif id(value) in self._numbers:
            note((label, "again", self._numbers[id(value)]))
        elif depth > _DEEPEST or (isinstance(value, tuple) and len(value) > LONGEST_CONTAINER):
            note((label, Same(value)))
        elif isinstance(value, tuple):
            note((label, type(value), len(value)))
            for item in value:
                self._visit(label, item, depth + 1)
        else:
            self._numbers[id(value)] = len(self.objects)
            self.objects.append(value)
            self._enter(label, value, depth + 1)

    def _enter(self, label: Hashable, value: Any, depth: int) -> None:
        note = self.tokens.append
        if hasattr(type(value), "_is_jitted"):
            note((label, type(value)))
            self._visit(label, value.__wrapped__, depth)
        elif isinstance(value, dict | list | deque | set):
            self._container(label, value, depth)
            if is_users(type(value).__module__):
                self._instance(label, value, depth)
            elif hasattr(value, "_inherits_from"):
                self._visit(label, value._inherits_from(), depth)
        elif isinstance(value, np.ndarray):
            is_small = value.nbytes <= LARGEST_ARRAY_BYTES
            self._arrays += [(value, value.tobytes())] if is_small else []
            note((label, value.shape, value.dtype, value.tobytes() if is_small else Same(value)))
        elif isinstance(value, FunctionType):
            note((label, Same(value.__code__)))
            self._function(value, depth)
        elif parts := _parts_of_callable(value):
            note((label, type(value)))
            for part in parts:
                self._visit(label, part, depth)
        elif isinstance(value, ModuleType | type):
            note((label, Same(value)))
            self._namespace(value, depth)
        else:
            self.generators += [value] if isinstance(value, _GENERATORS) else []
            self._instance(label, value, depth)

    def _watch(self, holder: Any, keys: Iterable[Any], depth: int, by_name: bool = False) -> None:
        for key in keys:
            if (id(holder), key) not in self._taken:
                self._taken.add((id(holder), key))
                place = Place(holder, key, by_name)
                self.places.append(place)
                self._found.append(value := place.read())
                self._visit(key, value, depth)

    def _container(self, label: Hashable, value: Any, depth: int) -> None:
        self._sized.append(value)
        self.tokens.append((label, type(value), len(value)))
        if len(value) > LONGEST_CONTAINER:
            self.tokens.append((label, Same(value)))
        elif isinstance(value, set):
            self._sets.append((value, frozenset(value)))
            self.tokens.append((label, frozenset(value)))
        elif isinstance(value, dict):
            self._watch(value, list(value), depth)
        else:
            self._lists.append(value)
            self._watch(value, range(len(value)), depth)

    def _function(self, function: FunctionType, depth: int) -> None:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if _is_filled(cell):
                self.tokens.append((name,))
                self._watch(cell, ["cell_contents"], depth, by_name=True)
        if is_users(function.__globals__.get("__name__")):
            names = names_in(code)
            self._seen_names |= names.attributes
            self._watch(function.__globals__, names.globals, depth)
            self._watch(vars(function), [n for n in vars(function) if n in self.names], depth)
            modules = (n for full in names.imports for n in (package_of(full), full))
            self._watch(sys.modules, [n for n in modules if n in sys.modules], depth)
            self._visit(code.co_name, (function.__defaults__, function.__kwdefaults__), depth)

    def _is_named(self, name: str) -> bool:
        return name in self.names or not self.names.isdisjoint(_REFLECTION)

    def _namespace(self, space: ModuleType | type, depth: int) -> None:
        if isinstance(space, ModuleType):
            named = [name for name in vars(space) if name in self.names]
            self._watch(vars(space), named if is_users(space.__name__) else (), depth)
            return
        ours = [base for base in space.__mro__ if package_of(base.__module__) == "jtvm"]
        for base in (base for base in space.__mro__ if is_users(base.__module__)):
            self._sized.append(vars(base))
            for name, member in list(vars(base).items()):
                is_special = name.startswith("__")
                is_hook = is_special or any(name in vars(own) for own in ours)
                if name in _NEVER_CALLED or (is_special and not isinstance(member, FunctionType)):
                    continue
                if isinstance(member, FunctionType | staticmethod | classmethod | property):
                    if is_hook or name in self.names:
                        self._visit(name, member, depth)
                elif (is_hook or self._is_named(name)) and getattr(base, name, None) is member:
                    self._watch(base, [name], depth, by_name=True)

    def _instance(self, label: Hashable, value: Any, depth: int) -> None:
        kind, attributes = type(value), getattr(value, "__dict__", None)
        ours = next((b for b in kind.__mro__ if package_of(b.__module__) == "jtvm"), None)
        is_transparent = isinstance(attributes, dict) and (ours or is_users(kind.__module__))
        self.tokens.append((label, None if is_transparent else Same(value)))
        self._visit(label, kind, depth)
        if ours and hasattr(kind, "_live_places"):
            self.live_objects.append(value)
            for holder, key in value._live_places():
                if key not in self.names and (id(holder), key) not in self._taken:
                    self._taken.add((id(holder), key))
                    self.live_places.append(Place(holder, key))
        if isinstance(attributes, dict):
            self._sized.append(attributes)
            # The library's layers read their own attributes. Its base class reads only the tree.
            reads_all = ours is not None and ours.__name__ != "Module"
            watched = [
                name
                for name, member in attributes.items()
                if reads_all or self._is_named(name) or (ours and _is_in_tree(ours, name, member))
            ]
            self._watch(attributes, watched, depth)
        slots = (n for b in kind.__mro__ for n, m in vars(b).items() if _is_slot(b, m))
        self._watch(value, filter(self._is_named, slots), depth, by_name=True)


def _is_in_tree(module: type, name: str, member: object) -> bool:
    return isinstance(member, Var | module) or hasattr(module, name)


def _is_slot(base: type, member: object) -> bool:
    return isinstance(member, MemberDescriptorType) and is_users(base.__module__)


def _is_filled(cell: CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def _parts_of_callable(value: Any) -> tuple[Any, ...]:
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, property):
        return value.fget, value.fset
    return (value.__wrapped__,) if isinstance(value, staticmethod | classmethod) else ()
