"""Loads object code into the process, with TVM's runtime but neither its compiler nor a linker.

Where apache-tvm-ffi-orcjit is not installed, kernels are kept as LLVM IR, for TVM's own JIT. That
needs the compiler in every process, and makes machine code anew at each load.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.util
from pathlib import Path
from typing import Any

from jtvm.backends.binary import SYMBOL, Binary
from jtvm.backends.calls import LoadedKernel
from jtvm.backends.cpu import thread_pool
from jtvm.backends.cpu.host import host_target
from jtvm.disk.nameless import passing_file
from jtvm.errors import DeviceError
from jtvm.schedules.tvm_import import import_lean


def tvm_folder() -> Path:
    spec = importlib.util.find_spec("tvm")
    if spec is None or spec.origin is None:
        raise DeviceError("the package apache-tvm is not installed")
    return Path(spec.origin).parent


@functools.cache
def loads_objects() -> bool:
    return importlib.util.find_spec("tvm_ffi_orcjit") is not None


def _runtime_library() -> Path:
    return next((tvm_folder() / "lib").glob("*tvm_runtime.*"))


@functools.cache
def _configure_thread_pool() -> None:
    thread_pool.configure(_runtime_library(), host_target().threads)


@functools.cache
def _session() -> tuple[Any, Any]:
    _configure_thread_pool()
    tvm_ffi, orcjit = import_lean("tvm_ffi"), import_lean("tvm_ffi_orcjit")
    ctypes.CDLL(str(_runtime_library()), ctypes.RTLD_GLOBAL)
    # The session's own `load_module` would run a C++ compiler to ask where its library is.
    load = tvm_ffi.get_global_func("tvm_ffi_orcjit.SessionLoadModule")
    return orcjit.ExecutionSession(orc_rt=None), load


def _module_of_object(code: bytes) -> Any:
    session, load = _session()
    return load(session, [code], "", None, None)


def _module_of_ir(code: bytes) -> Any:
    _configure_thread_pool()
    load = import_lean("tvm").get_global_func("ffi.Module.load_from_file.ll")
    with passing_file() as path:
        path.write_bytes(code)
        return load(str(path), "ll")


class Loaded(LoadedKernel):
    """A binary whose function can be called, from Python or through `handle`."""

    def __init__(self, binary: Binary) -> None:
        self.binary = binary
        self._module = (_module_of_object if loads_objects() else _module_of_ir)(binary.code)
        self.function = self._module[SYMBOL]
        self.handle: int = self.function.__chandle__()
