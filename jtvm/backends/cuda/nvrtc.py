"""CUDA source to a cubin, with NVRTC. It needs neither a driver nor a toolkit."""

from __future__ import annotations

import ctypes
import functools
import os
from pathlib import Path
from typing import Any

from jtvm.backends.cuda.libraries import INSTALL_EXTRA, MissingError, path_of
from jtvm.errors import CompileError

HEADERS = Path(__file__).parent / "include"
# The formulas say where a product is fused into a sum, so that a value that is computed twice is
# equal to itself, and to the CPU's. Without `--no-cache`, NVRTC calls into the driver.
OPTIONS = (
    "--std=c++17",
    "--fmad=false",
    "--ftz=false",
    "--prec-div=true",
    "--prec-sqrt=true",
    "--no-cache",
)


def load() -> None:
    """NVRTC 13.0 opens its built-ins by name, which finds a wheel's only once they are loaded."""
    for path in Path(path_of("nvrtc")).parent.glob("libnvrtc-builtins.so.13.0"):
        ctypes.CDLL(str(path))


@functools.cache
def _bindings() -> Any:
    try:
        from cuda.bindings import nvrtc
    except ImportError:
        raise MissingError(f"NVRTC needs the package cuda-bindings; {INSTALL_EXTRA}") from None
    load()
    return nvrtc


def _call(function: str, *arguments: Any) -> Any:
    status, *results = getattr(_bindings(), function)(*arguments)
    if status:
        raise CompileError(f"{function} failed: {status.name}")
    return results[0] if len(results) == 1 else results


@functools.cache
def version() -> str:
    return "{}.{}".format(*_call("nvrtcVersion"))


@functools.cache
def architectures() -> frozenset[int]:
    return frozenset(_call("nvrtcGetSupportedArchs"))


def _read(program: Any, what: str) -> bytes:
    output = bytearray(_call(f"nvrtcGet{what}Size", program))
    _call(f"nvrtcGet{what}", program, output)
    return bytes(output)


def compiled(source: str, arch: int, form: str = "CUBIN") -> bytes:
    """Machine code for sm_`arch`, which any driver of this major version loads, or its "PTX"."""
    program = _call("nvrtcCreateProgram", source.encode(), b"kernel.cu", 0, [], [])
    try:
        options = [os.fsencode(x) for x in (f"-arch=sm_{arch}", f"-I{HEADERS}", *OPTIONS)]
        try:
            _call("nvrtcCompileProgram", program, len(options), options)
        except CompileError as error:
            log = _read(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise CompileError(f"{error}\n{log}") from None
        return _read(program, form)
    finally:
        _call("nvrtcDestroyProgram", program)
