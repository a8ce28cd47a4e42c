"""Imports TVM's packages without the heavy optional ones that they pull in when installed."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from jtvm.interrupts import InterruptsHeldBack

_UNWANTED = ("torch", "ml_dtypes", "cuda")


def import_lean(name: str) -> Any:
    if name in sys.modules:
        return sys.modules[name]
    # Half an import could not be repeated, since TVM refuses to register a name twice.
    with InterruptsHeldBack():
        return _import_without_unwanted(name)


def _import_without_unwanted(name: str) -> Any:
    blocked = [module for module in _UNWANTED if module not in sys.modules]
    hook = sys.excepthook
    # None in `sys.modules` makes an import fail at once.
    modules: dict[str, Any] = sys.modules
    modules.update(dict.fromkeys(blocked))
    try:
        return importlib.import_module(name)
    finally:
        sys.excepthook = hook
        for module in blocked:
            del modules[module]
