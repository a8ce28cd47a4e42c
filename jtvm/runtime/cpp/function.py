"""Compiles a C++ body with the system's compiler, keeps it on disk, and calls it."""

from __future__ import annotations

import contextlib
import ctypes
import os
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from jtvm.disk import cache_entries
from jtvm.disk.scratch import scratch_folder
from jtvm.errors import CompileError, ShapeError
from jtvm.graph.host import Arrays, Fill, Signature
from jtvm.runtime.cpp.source import ENTRY, Kinds, cpp_file

_OPTIONS = ("-std=c++17", "-O2", "-shared", "-fPIC")
_MOST_FUNCTIONS = 1024


def cpp_function(
    header: str, body: str, inputs: Signature, outputs: Signature, names: Mapping[str, str]
) -> Fill:
    """`names` are further names for the tensors."""
    for shape, _ in (*inputs, *outputs):
        if max(shape) >= 2**31:
            raise ShapeError(f"code: a size of the shape {list(shape)} does not fit an int")
    return _function(header, body, _kinds(inputs), _kinds(outputs), tuple(names.items()))


def _kinds(signature: Signature) -> Kinds:
    return tuple((len(shape), dtype) for shape, dtype in signature)


@lru_cache(_MOST_FUNCTIONS)
def _function(
    header: str, body: str, inputs: Kinds, outputs: Kinds, names: tuple[tuple[str, str], ...]
) -> Fill:
    entry = _library(cpp_file(header, body, inputs, outputs, dict(names)))[ENTRY]
    entry.restype = ctypes.c_char_p
    return partial(_call, entry)


def _call(entry: Any, inputs: Arrays, outputs: Arrays) -> None:
    arrays = [*inputs, *outputs]
    sizes = [extent for array in arrays for extent in array.shape]
    addresses = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
    message = entry(addresses, (ctypes.c_int64 * len(sizes))(*sizes))
    if message is not None:
        raise RuntimeError(message.decode(errors="replace"))


def _library(source: str) -> ctypes.CDLL:
    cached = cache_entries.entry_path(repr((platform.machine(), _OPTIONS, source)).encode())
    # One that is absent, damaged, or for another system's libraries is built again.
    with contextlib.suppress(OSError), cache_entries.opened(cached) as (_, checked):
        return ctypes.CDLL(str(checked))
    try:
        with scratch_folder(Path(tempfile.gettempdir())) as folder:
            built = folder / f"{cached.name}.so"
            _compile(source, built)
            library = _load(built)
            cache_entries.write(cached, built.read_bytes())
    except OSError as error:
        raise CompileError(
            f"code: cannot build in the temporary folder (TMPDIR): {error}"
        ) from None
    return library


def _load(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise CompileError(f"code: the compiled source does not load: {error}") from None


def _compile(source: str, target: Path) -> None:
    candidates = [os.environ["CXX"]] if os.environ.get("CXX") else ["c++", "g++", "clang++"]
    compiler = next(filter(None, map(shutil.which, candidates)), None)
    if compiler is None:
        raise CompileError(
            f"jt.code needs a C++ compiler, and found no {' or '.join(candidates)}. Install one, "
            "or name it in CXX; jt.numpy_code needs none"
        )
    file = target.with_suffix(".cc")
    file.write_text(source, encoding="utf-8")
    command = [compiler, *_OPTIONS, str(file), "-o", str(target)]
    # The compiler's own temporary files go with the folder, even if it is killed.
    environment = {**os.environ, "TMPDIR": str(target.parent)}
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, errors="replace", check=False
    )
    if done.returncode:
        raise CompileError(f"code: the source does not compile:\n{done.stderr.strip()}")
