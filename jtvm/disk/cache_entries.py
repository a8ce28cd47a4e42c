"""The entries of the kernel cache. They are machine code, so only whole and private ones are read.

An entry ends in a digest of its name and content. Without a usable cache a program still runs, and
compiles again next time.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import secrets
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from jtvm.disk import cache_size
from jtvm.disk.nameless import path_to
from jtvm.disk.private import exposure, is_own
from jtvm.log import log
from jtvm.settings import flags

_DIGEST_BYTES = 32
# An entry's time of change says when it was last used, to within this.
_SECONDS_BETWEEN_MARKS = 600
# A link is not followed, and a pipe is not waited for.
_CAUTION = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)

_warned: set[Path] = set()


def cache_folder() -> Path:
    return Path(flags.cache_path).absolute() / "kernels"


def entry_path(key: bytes) -> Path:
    return cache_folder() / hashlib.sha256(key).hexdigest()[:40]


@contextlib.contextmanager
def checked_folder(folder: Path) -> Iterator[Path]:
    """Raises `OSError` unless it is private. What it gives cannot be swapped after the check."""
    if sys.platform == "win32":
        yield folder
        return
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if reason := exposure(os.fstat(descriptor)):
            raise PermissionError(errno.EACCES, reason)
        if not is_own(folder.lstat()):
            raise PermissionError(errno.EACCES, "it is a link that another user owns")
        yield path_to(descriptor) or folder
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[tuple[bytes, Path]]:
    """The content, and a path to load it by. Raises `OSError` unless it is whole and private."""
    with checked_folder(path.parent) as folder:
        entry = folder / path.name
        with open(entry, "rb", opener=lambda name, mode: os.open(name, mode | _CAUTION)) as file:
            status = os.fstat(file.fileno())
            if reason := exposure(status) if stat.S_ISREG(status.st_mode) else "it is no file":
                raise PermissionError(errno.EACCES, reason)
            data = file.read()
        content = data[:-_DIGEST_BYTES]
        if data[-_DIGEST_BYTES:] != _digest(path, content):
            raise OSError(errno.EIO, "it is damaged")
        if abs(time.time() - status.st_mtime) > _SECONDS_BETWEEN_MARKS:
            with contextlib.suppress(OSError):  # A read-only cache still serves.
                os.utime(entry)
        yield content, entry


def read(path: Path) -> bytes | None:
    try:
        with opened(path) as (content, _):
            return content
    except OSError:
        return None


def write(path: Path, content: bytes) -> None:
    """Whole or not at all. A folder that cannot be used costs one warning."""
    try:
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        # The cache may be cleared or deleted at any time.
        with contextlib.suppress(FileNotFoundError), checked_folder(path.parent) as folder:
            _replace(folder / path.name, content + _digest(path, content))
            cache_size.grow(folder, len(content) + _DIGEST_BYTES)
    except OSError as error:
        if path.parent not in _warned:
            _warned.add(path.parent)
            problem = f"cannot keep kernels in the cache {path.parent}: {error.strerror}"
            log("w", f"{problem}; they are compiled in each run (JTVM_HOME names another folder)")


def _digest(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _replace(entry: Path, data: bytes) -> None:
    partial = entry.with_name(f"tmp{secrets.token_hex(4)}.partial")
    try:
        with open(partial, "xb", opener=lambda name, mode: os.open(name, mode, 0o600)) as file:
            file.write(data)
        partial.replace(entry)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
