"""Imported as `jittor`, this puts jtvm in its own place, and jtvm's modules under that name."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType


def _own_module(alias: str) -> ModuleType | None:
    name = "jtvm" + alias.removeprefix("jittor")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
    # Some, like `nn.init`, are only attributes of their parent.
    parent, _, child = alias.rpartition(".")
    found = getattr(sys.modules[parent], child, None)
    return found if isinstance(found, ModuleType) else None


def _share_loaded_modules() -> None:
    """Importing `jittor.models.alexnet` afresh would put it in place of the function `alexnet`."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "jtvm":
            sys.modules["jittor" + name.removeprefix("jtvm")] = module


class _Aliases(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        own = _own_module(name) if name.startswith("jittor.") else None
        return None if own is None else ModuleSpec(name, self, loader_state=own)

    def exec_module(self, module: ModuleType) -> None:
        # An import gives what `sys.modules` holds afterwards, so jtvm's module stays untouched.
        sys.modules[module.__name__] = module.__spec__ and module.__spec__.loader_state  # type: ignore[assignment]
        _share_loaded_modules()


if __name__ == "jittor":
    if importlib.util.find_spec("jtvm") is None:  # It runs from a checkout.
        sys.path.append(str(Path(__file__).parents[3]))
    importlib.import_module("jtvm")
    sys.meta_path.insert(0, _Aliases())
    _share_loaded_modules()
