"""`jt.core`: what the graph holds, and the memory behind it."""

from __future__ import annotations

import gc as _cycle_collector
import sys
import traceback

from jtvm.errors import DTypeError
from jtvm.graph.inspect import (
    clean_graph,
    dump_all_graphs,
    graph_check,
    liveness_info,
    number_of_hold_vars,
    number_of_lived_ops,
    number_of_lived_vars,
)
from jtvm.log import log
from jtvm.runtime import explaining
from jtvm.runtime.auditing import shares_at_peak
from jtvm.runtime.cuda_flags import has_cuda
from jtvm.runtime.default_device import get_device
from jtvm.runtime.devices import gpus
from jtvm.runtime.memory import MemInfo, mem_info, memory_in_use, release_idle_memory
from jtvm.settings import flags
from jtvm.var import Var

__all__ = [
    "Var",
    "clean",
    "clean_graph",
    "display_max_memory_info",
    "display_memory_info",
    "dump_all_graphs",
    "explain",
    "find_vars",
    "gc",
    "get_max_memory_info",
    "get_mem_info",
    "graph_check",
    "liveness_info",
    "number_of_hold_vars",
    "number_of_lived_ops",
    "number_of_lived_vars",
    "print_trace",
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


def get_mem_info() -> MemInfo:
    """The memory of the host and of the GPU that `device_id` means, and jtvm's part of each."""
    return mem_info(get_device("cuda") if has_cuda() else None)


def display_max_memory_info() -> None:
    """Log what took the memory at its peak under `profile_memory_enable`."""
    shares = shares_at_peak()
    rows = (f"{share.nbytes:15,}  {share.name}, {share.line}" for share in shares)
    total = sum(share.nbytes for share in shares)
    log("i", "\n".join([f"At its peak, {total:,} bytes of memory were in use", *rows]), depth=2)


def get_max_memory_info() -> str:
    """The same in Jittor's format: the total, then each share's name, bytes and line."""
    shares = shares_at_peak()
    record, field, part = (f"[!@#div{level}!@#]" for level in (1, 2, 3))
    rows = (f"{name}{field}{size}{field}{line}{part}{part}{field}" for size, name, line in shares)
    return record.join([str(sum(share.nbytes for share in shares)), *rows])


def print_trace() -> None:
    """Print the innermost `trace_depth` calls of Python's stack on standard error."""
    traceback.print_stack(sys._getframe(1), flags.trace_depth)


def _memory_text(sizes: dict[str, int]) -> str:
    pool, free, arena = (f"{sizes[name] / 2**20:.2f} MiB" for name in ("pool", "free", "arena"))
    return f"memory pool: {pool}, of which {free} free; work space: {arena}"
