"""Imports TVM's packages without the heavy optional ones that they pull in when installed."""

from __future__ import annotations

import importlib
import sys
from typing import Any

_UNWANTED = ("torch", "ml_dtypes", "cuda")


def import_lean(name: str) -> Any:
    if name in sys.modules:
        return sys.modules[name]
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
