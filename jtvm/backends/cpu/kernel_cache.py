"""Compiled kernels, by schedule: in the process, then on disk, and else built."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib
import json
import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

from jtvm.backends.cpu.binary import Binary
from jtvm.backends.cpu.host import host_target
from jtvm.backends.cpu.loader import Loaded, tvm_folder
from jtvm.backends.progress import compile_progress
from jtvm.backends.relay import Relayed
from jtvm.backends.side_by_side import side_by_side
from jtvm.errors import CompileError
from jtvm.log import log
from jtvm.schedules.cpu.relay import Relay
from jtvm.schedules.template import Schedule
from jtvm.settings import flags

_MOST_BUILD_THREADS = 8

_loaded: dict[Schedule, Loaded] = {}
_unwritable: set[Path] = set()


@functools.cache
def _compiler_identity() -> bytes:
    """A digest of all that turns a schedule into code: the CPU, TVM, and jtvm's own sources."""
    package, target = Path(__file__).parents[2], host_target()
    sources = [tvm_folder() / "_version.py"]
    for layer in ("ir", "schedules", "backends"):
        sources += sorted((package / layer).rglob("*.py"))
    digest = hashlib.sha256(f"{target.identity} {target.vector_bytes}".encode())
    for source in sources:
        digest.update(source.read_bytes())
    return digest.digest()


def _path_for(description: object) -> Path:
    digest = hashlib.sha256(_compiler_identity() + json.dumps(description).encode())
    return Path(flags.cache_path) / "kernels" / digest.hexdigest()[:40]


def _read(path: Path) -> Binary | None:
    try:
        return Binary.from_bytes(path.read_bytes())
    except OSError:
        return None


def _write(path: Path, binary: Binary) -> None:
    """Atomically. Without a usable cache the program still runs, and compiles again next time."""
    partial = None
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(dir=path.parent, suffix=".partial")
        with os.fdopen(descriptor, "wb") as file:
            file.write(binary.to_bytes())
        Path(partial).replace(path)
    except OSError as error:
        if partial:
            with contextlib.suppress(OSError):
                Path(partial).unlink()
        if path.parent not in _unwritable:
            _unwritable.add(path.parent)
            log("w", f"cannot write to the kernel cache {path.parent}: {error}; set JTVM_HOME")


def build(schedule: Schedule) -> Binary:
    from jtvm.backends.cpu import codegen

    try:
        return codegen.build(schedule.emit(host_target()))
    except Exception as error:
        raise CompileError(f"cannot build the kernel {schedule}: {error}") from error


def _build_all(jobs: dict[Path, Callable[[], Binary]]) -> dict[Path, Binary]:
    """LLVM releases the interpreter's lock, so threads build side by side."""
    pool = ThreadPoolExecutor(min(host_target().threads, _MOST_BUILD_THREADS))
    built = {}
    try:
        with compile_progress(len(jobs)) as advance:
            # Imported here once, rather than by several threads at a time.
            import jtvm.backends.cpu.codegen  # noqa: F401

            binaries = side_by_side(pool, lambda job: job(), jobs.values())
            for path, binary in zip(jobs, binaries, strict=True):
                _write(path, binary)
                built[path] = binary
                advance()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return built


def _path_of(schedule: Schedule) -> Path:
    return _path_for([schedule.template.name, schedule.kernel.to_json(), schedule.config])


def find(schedule: Schedule) -> Binary | None:
    return _read(_path_of(schedule))


def keep(schedule: Schedule, binary: Binary) -> None:
    _write(_path_of(schedule), binary)


def load(schedule: Schedule, binary: Binary) -> Loaded:
    """The schedule's code, ready to be called. The process's cache does not keep it."""
    is_relayed = isinstance(schedule.template, Relay)
    return Relayed(schedule.kernel, binary) if is_relayed else Loaded(binary)


def is_loaded(schedule: Schedule) -> bool:
    return schedule in _loaded


def load_kernels(schedules: Sequence[Schedule]) -> list[Loaded]:
    paths = {
        schedule: _path_of(schedule)
        for schedule in dict.fromkeys(schedules)
        if schedule not in _loaded
    }
    binaries = {path: binary for path in paths.values() if (binary := _read(path))}
    missing = {schedule: path for schedule, path in paths.items() if path not in binaries}
    if missing:
        binaries |= _build_all({path: functools.partial(build, s) for s, path in missing.items()})
    for schedule, path in paths.items():
        _loaded[schedule] = load(schedule, binaries[path])
        log(
            "i",
            f"{'Compiled' if schedule in missing else 'Loaded'} kernel {schedule}",
            verbosity=10,
        )
    return [_loaded[schedule] for schedule in schedules]


@functools.cache
def load_driver(module: Literal["driver", "sweep_loop"] = "driver") -> Loaded:
    """The native loop that a module beside this one builds."""
    path = _path_for(module)
    binary = _read(path)
    if binary is None:
        binary = importlib.import_module(f"{__package__}.{module}").build()
        _write(path, binary)
    return Loaded(binary)
