"""`jt.core`: what the graph holds, and the memory behind it."""

from __future__ import annotations

import gc as _cycle_collector

from jtvm.errors import DTypeError
from jtvm.graph.inspect import (
    dump_all_graphs,
    graph_check,
    liveness_info,
    number_of_hold_vars,
    number_of_lived_ops,
    number_of_lived_vars,
)
from jtvm.log import log
from jtvm.runtime import explaining
from jtvm.runtime.devices import gpus
from jtvm.runtime.memory import memory_in_use, release_idle_memory
from jtvm.var import Var

__all__ = [
    "Var",
    "clean",
    "display_memory_info",
    "dump_all_graphs",
    "explain",
    "find_vars",
    "gc",
    "graph_check",
    "liveness_info",
    "number_of_hold_vars",
    "number_of_lived_ops",
    "number_of_lived_vars",
]


def find_vars(text: str = "") -> list[Var]:
    """The Vars whose name contains `text`, oldest value first."""
    if not isinstance(text, str):
        raise DTypeError(f"find_vars takes a part of a name, not {text!r}")
    # A register of Vars would cost time at every operator, and Python's collector has them all.
    every = (item for item in _cycle_collector.get_objects() if issubclass(type(item), Var))
    found = [var for var in every if hasattr(var, "_node") and text in var.name()]
    return sorted(found, key=lambda var: var._node.id)


def explain(var: Var) -> str:
    """The kernels that a pending Var takes: what each fuses, its schedule and origin, and its TIR.

    Nothing runs, and the Var stays as it is.
    """
    if not isinstance(var, Var):
        raise DTypeError(f"explain takes a Var, not {type(var).__name__}")
    return explaining.explain(var._node)


def gc() -> None:
    """Hand the memory that no Var uses back to the system."""
    release_idle_memory()


def clean() -> None:
    """Free the Vars that only the program's own reference cycles keep, and then do `gc`."""
    _cycle_collector.collect()
    gc()


def display_memory_info() -> None:
    """Log the liveness counts, and how much memory the pools and the kernels' work space take."""
    counts = ", ".join(f"{name}: {count}" for name, count in liveness_info().items())
    of_gpus = "".join(f"; on {gpu}, {_memory_text(memory_in_use(gpu))}" for gpu in gpus)
    log("i", f"{counts}; {_memory_text(memory_in_use())}{of_gpus}", depth=2)


def _memory_text(sizes: dict[str, int]) -> str:
    pool, free, arena = (f"{sizes[name] / 2**20:.2f} MiB" for name in ("pool", "free", "arena"))
    return f"memory pool: {pool}, of which {free} free; work space: {arena}"
