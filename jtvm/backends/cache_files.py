"""The kernel cache on disk, and the building of what it lacks."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from jtvm.backends.binary import Binary
from jtvm.backends.cpu.host import host_target
from jtvm.backends.cpu.loader import tvm_folder
from jtvm.backends.progress import compile_progress
from jtvm.backends.side_by_side import side_by_side
from jtvm.log import log
from jtvm.schedules.template import Schedule
from jtvm.settings import flags

_MOST_BUILD_THREADS = 8

_unwritable: set[Path] = set()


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
    description = (
        subject
        if isinstance(subject, str)
        else [subject.template.name, subject.kernel.to_json(), subject.config]
    )
    digest = hashlib.sha256(compiler + json.dumps(description).encode())
    return Path(flags.cache_path) / "kernels" / digest.hexdigest()[:40]


def read(path: Path) -> Binary | None:
    try:
        return Binary.from_bytes(path.read_bytes())
    except OSError:
        return None


def write(path: Path, binary: Binary) -> None:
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
