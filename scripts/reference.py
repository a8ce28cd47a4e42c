"""Writes the API reference from the docstrings, as Markdown: `python -m scripts.reference`.

It looks at the imported objects, since many functions are made by others and have several names.
pdoc would spell out each type alias in each signature, and leave out what `Var` inherits.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

FOLDER = Path(__file__).parents[1] / "build" / "reference"

# An object is described under the first of these modules that has it.
PAGES = {
    "core": ["jtvm", "jtvm.profiler", "jtvm.errors", "jtvm.testing"],
    "training": ["jtvm.lr_scheduler", "jtvm.optim", "jtvm.amp", "jtvm.init"],
    "nn": ["jtvm.nn", "jtvm.weightnorm", "jtvm.models"],
    "data": ["jtvm.dataset", "jtvm.transform"],
    "distributed": ["jtvm.mpi", "jtvm.sharding"],
    "submodules": [
        "jtvm.linalg",
        "jtvm.distributions",
        "jtvm.sparse",
        "jtvm.loss3d",
        "jtvm.gradfunctional",
        "jtvm.contrib",
        "jtvm.ops.mkl",
    ],
}


@dataclass
class Entry:
    """A function, a class or a property, with all the names that one owner has for it."""

    value: Any
    names: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        own = getattr(self.value, "__name__", None)
        return own if own in self.names else self.names[0]

    @property
    def doc(self) -> str:
        return inspect.cleandoc(self.value.__doc__ or "")


def _is_ours(value: object) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] == "jtvm"


def _grouped(named: dict[str, Any]) -> list[Entry]:
    entries: dict[int, Entry] = {}
    for name, value in named.items():
        entries.setdefault(id(value), Entry(value)).names.append(name)
    return sorted(entries.values(), key=lambda entry: (entry.name.lower(), entry.name))


def _is_function_or_class(value: object) -> bool:
    return _is_ours(value) and (inspect.isroutine(value) or inspect.isclass(value))


def _exports(module: ModuleType) -> dict[str, Any]:
    own = (n for n, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__)
    names = [name for name in getattr(module, "__all__", own) if not name.startswith("_")]
    return {name: vars(module).get(name) for name in sorted(names)}


@functools.cache
def entries_by_module() -> dict[str, list[Entry]]:
    seen: set[int] = set()
    found = {}
    for path in (path for paths in PAGES.values() for path in paths):
        exports = _exports(importlib.import_module(path))
        entries = _grouped({n: v for n, v in exports.items() if _is_function_or_class(v)})
        found[path] = [entry for entry in entries if id(entry.value) not in seen]
        seen |= {id(entry.value) for entry in entries}
    return found


def _members(cls: type, public: set[int]) -> list[Entry]:
    """Its methods and properties, except those that a public base class has too."""
    inherited = {name for base in cls.__mro__[1:] if id(base) in public for name in dir(base)}
    named = {}
    for base in filter(_is_ours, reversed(cls.__mro__)):
        for name, value in vars(base).items():
            value = getattr(value, "__func__", value)
            is_member = inspect.isfunction(value) or isinstance(value, property)
            if is_member and not name.startswith("_") and name not in inherited:
                named[name] = value
    return _grouped(named)


class _Text(str):
    """An annotation, which a signature then shows without quotes."""

    __repr__ = str.__str__


def _as_written(annotation: Any) -> Any:
    return _Text(annotation) if isinstance(annotation, str) else annotation


def _signature(value: Any, is_member: bool) -> str:
    if isinstance(value, property):
        return ""
    is_class = inspect.isclass(value)
    if is_class and not _is_ours(value.__init__):
        return ""
    signature = inspect.signature(value.__init__ if is_class else value)
    parameters = [
        parameter.replace(annotation=_as_written(parameter.annotation))
        for parameter in signature.parameters.values()
        if not ((is_class or is_member) and parameter.name in ("self", "cls"))
    ]
    result = signature.empty if is_class else _as_written(signature.return_annotation)
    return str(signature.replace(parameters=parameters, return_annotation=result))


def _section(entry: Entry, owner: str, is_member: bool = False) -> Iterator[str]:
    yield f"{'####' if is_member else '###'} `{owner}.{entry.name}`"
    if signature := _signature(entry.value, is_member):
        yield f"```python\n{entry.name}{signature}\n```"
    if entry.doc:
        yield entry.doc
    if others := [name for name in entry.names if name != entry.name]:
        yield f"Also named {_quoted(others)}."


def _quoted(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _class_body(entry: Entry, public: set[int]) -> Iterator[str]:
    if bases := [base.__name__ for base in entry.value.__mro__[1:] if id(base) in public]:
        yield f"A kind of `{bases[0]}`."
    members = _members(entry.value, public)
    if functions := [name for m in members if id(m.value) in public for name in m.names]:
        yield f"These functions are also its methods: {_quoted(sorted(functions))}."
    for member in members:
        if id(member.value) not in public:
            yield from _section(member, entry.name, is_member=True)


def _paragraphs(path: str) -> Iterator[str]:
    found = entries_by_module()
    homes = {id(e.value): f"{module}.{e.name}" for module in found for e in found[module]}
    yield f"## `{path}`"
    for entry in found[path]:
        yield from _section(entry, path)
        if inspect.isclass(entry.value):
            yield from _class_body(entry, set(homes))
    described = {name for entry in found[path] for name in entry.names}
    others = [
        f"`{name}` (`{homes[id(value)]}`)" if id(value) in homes else f"`{name}`"
        for name, value in _exports(importlib.import_module(path)).items()
        if name not in described
    ]
    if others:
        yield f"### Also in `{path}`"
        yield ", ".join(others)


def write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for page, paths in PAGES.items():
        paragraphs = [f"# API reference: {page}", *(p for path in paths for p in _paragraphs(path))]
        (folder / f"{page}.md").write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes the API reference from the docstrings.")
    parser.add_argument("folder", nargs="?", type=Path, default=FOLDER, help="build/reference")
    folder = parser.parse_args().folder
    write(folder)
    print(f"Wrote {len(PAGES)} pages to {folder}")


if __name__ == "__main__":
    main()
