"""The size of the kernel cache on disk, and emptying it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from jtvm.disk.cache_entries import cache_folder, checked_folder
from jtvm.disk.cache_size import TALLY, own_files
from jtvm.errors import JtvmError


@dataclass(frozen=True)
class CacheUsage:
    path: Path
    files: int
    bytes: int


def cache_usage() -> CacheUsage:
    return _survey(removes=False)


def clear_cache() -> CacheUsage:
    """Removes the cache's own files, and tells what they took. Running programs are not harmed."""
    return _survey(removes=True)


def _survey(removes: bool) -> CacheUsage:
    path = cache_folder()
    try:
        with checked_folder(path) as folder:
            files = own_files(folder)
            for name in (*files, TALLY) if removes else ():
                (folder / name).unlink(missing_ok=True)
    except FileNotFoundError:
        files = {}
    except OSError as error:
        raise JtvmError(
            f"cannot {'clear' if removes else 'use'} the kernel cache {path}: {error.strerror}; "
            "JTVM_HOME names another folder"
        ) from error
    return CacheUsage(path, len(files), sum(status.st_size for status in files.values()))
