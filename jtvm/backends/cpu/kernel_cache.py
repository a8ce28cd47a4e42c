"""Compiled kernels for the CPU, by schedule: in the process, then on disk, and else built."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Sequence
from typing import Literal

from jtvm.backends import cache_files
from jtvm.backends.binary import Binary
from jtvm.backends.cpu.host import host_target
from jtvm.backends.cpu.loader import Loaded, loads_objects
from jtvm.backends.recent_kernels import kept_or_loaded
from jtvm.backends.relay import Relayed
from jtvm.errors import CompileError
from jtvm.schedules.cpu.relay_template import Relay
from jtvm.schedules.template import Schedule

_loaded: dict[Schedule, Loaded] = {}


@functools.cache
def host_compiler() -> bytes:
    target = host_target()
    form = "objects" if loads_objects() else "IR"
    return cache_files.compiler_digest(f"{target.identity} {target.vector_bytes} {form}", "cuda")


def build(schedule: Schedule) -> Binary:
    from jtvm.backends.cpu import codegen

    try:
        return codegen.build(schedule.emit(host_target()))
    except Exception as error:
        raise CompileError(f"cannot build the kernel {schedule}: {error}") from error


def load(schedule: Schedule, binary: Binary) -> Loaded:
    """The schedule's code, ready to be called. The process's cache does not keep it."""
    is_relayed = isinstance(schedule.template, Relay)
    return Relayed(schedule.kernel, binary) if is_relayed else Loaded(binary)


def is_loaded(schedule: Schedule) -> bool:
    return schedule in _loaded


def load_kernels(schedules: Sequence[Schedule]) -> list[Loaded]:
    return kept_or_loaded(_loaded, schedules, _load_new)


def _load_new(schedules: Sequence[Schedule]) -> dict[Schedule, Loaded]:
    binaries = cache_files.binaries_of(schedules, host_compiler(), build, f"{__package__}.codegen")
    return {schedule: load(schedule, binary) for schedule, binary in binaries.items()}


@functools.cache
def load_driver(module: Literal["driver", "sweep_loop"] = "driver") -> Loaded:
    """The native loop that a module beside this one builds."""
    path = cache_files.path_for(host_compiler(), module)
    binary = cache_files.read(path)
    if binary is None:
        binary = importlib.import_module(f"{__package__}.{module}").build()
        cache_files.write(path, binary)
    return Loaded(binary)
