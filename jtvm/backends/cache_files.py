"""The kernel cache on disk, and the building of what it lacks."""

from __future__ import annotations

import hashlib
import importlib
import json
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from jtvm.backends.binary import Binary
from jtvm.backends.cpu.host import host_target
from jtvm.backends.cpu.loader import tvm_folder
from jtvm.backends.progress import compile_progress
from jtvm.backends.side_by_side import side_by_side
from jtvm.disk import cache_entries
from jtvm.log import log
from jtvm.schedules.template import Schedule
from jtvm.settings import flags

_MOST_BUILD_THREADS = 8


def compiler_digest(machine: str, other_device: str) -> bytes:
    """Of all that turns a schedule into code: the machine, TVM, and jtvm's own sources."""
    package = Path(__file__).parents[1]
    digest = hashlib.sha256(machine.encode() + (tvm_folder() / "_version.py").read_bytes())
    for layer in ("ir", "schedules", "backends"):
        for source in sorted((package / layer).rglob("*")):
            is_others = other_device in source.relative_to(package).parts
            if source.suffix in (".py", ".cuh") and not is_others:
                digest.update(source.read_bytes())
    return digest.digest()


def path_for(compiler: bytes, subject: Schedule | str) -> Path:
    if isinstance(subject, str):
        return cache_entries.entry_path(compiler + subject.encode())
    template, kernel = subject.template, subject.kernel
    threads = host_target().threads if template.emits_for_threads(kernel) else None
    description = [template.name, kernel.to_json(), subject.config, threads]
    return cache_entries.entry_path(compiler + json.dumps(description).encode())


def read(path: Path) -> Binary | None:
    return Binary.from_bytes(cache_entries.read(path) or b"")


def write(path: Path, binary: Binary) -> None:
    cache_entries.write(path, binary.to_bytes())


def binaries_of(
    schedules: Iterable[Schedule], compiler: bytes, build: Callable[[Schedule], Binary], tools: str
) -> dict[Schedule, Binary]:
    """From disk, or else built. `tools` is the module that `build` imports."""
    paths = {schedule: path_for(compiler, schedule) for schedule in schedules}
    found = {schedule: binary for schedule, path in paths.items() if (binary := read(path))}
    missing = [schedule for schedule in paths if schedule not in found]
    if missing:
        # LLVM and NVRTC release the interpreter's lock, so threads build side by side.
        allowed = max(flags.use_parallel_op_compiler, 1)
        pool = ThreadPoolExecutor(min(host_target().threads, _MOST_BUILD_THREADS, allowed))
        try:
            with compile_progress(len(missing)) as advance:
                # Imported here once, rather than by several threads at a time.
                importlib.import_module(tools)
                built = side_by_side(pool, build, missing)
                for schedule, binary in zip(missing, built, strict=True):
                    write(paths[schedule], binary)
                    found[schedule] = binary
                    advance()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    for schedule in paths:
        verb = "Compiled" if schedule in missing else "Loaded"
        log("i", f"{verb} kernel {schedule}", verbosity=10)
    return found
