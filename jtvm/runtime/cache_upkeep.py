"""The size of the kernel cache on disk, and emptying it."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

from jtvm.settings import flags

# The names that the cache gives to a kernel, and to one that a killed process left half written.
_OWN_NAME = re.compile(r"[0-9a-f]{40}|tmp\w{8}\.partial")


@dataclass(frozen=True)
class CacheUsage:
    path: Path
    files: int
    bytes: int


def cache_usage() -> CacheUsage:
    return _usage(_own_files())


def clear_cache() -> CacheUsage:
    """Removes the cache's own files, and tells what they took. Running programs are not harmed."""
    sizes = _own_files()
    for file in sizes:
        file.unlink(missing_ok=True)
    return _usage(sizes)


def _folder() -> Path:
    return Path(flags.cache_path) / "kernels"


def _usage(sizes: dict[Path, int]) -> CacheUsage:
    return CacheUsage(_folder(), len(sizes), sum(sizes.values()))


def _own_files() -> dict[Path, int]:
    sizes = {}
    for file in _folder().iterdir() if _folder().exists() else ():
        # Another process may rename or remove a file meanwhile.
        with contextlib.suppress(FileNotFoundError):
            if _OWN_NAME.fullmatch(file.name) and file.is_file():
                sizes[file] = file.stat().st_size
    return sizes
