"""Folders for unfinished files. What a killed process leaves, a later one removes.

A folder is in use while the file `lock` in it is locked, which ends with the process.
"""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import re
import secrets
import shutil
import stat
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from jtvm.disk.private import is_own

if sys.platform != "win32":
    import fcntl

_NAME = re.compile(r"\.jtvm-([0-9a-f]{8})-[0-9a-f]{8}\.partial")
# A network file system may have no locks, or show one machine's to no other. Age decides then.
_SECONDS_UNTIL_ABANDONED = 86_400


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A new private folder in `parent`, which is removed at the end with all that it holds."""
    _remove_abandoned(parent)
    for tries_left in (2, 1, 0):
        folder = parent / f".jtvm-{_machine()}-{secrets.token_hex(4)}.partial"
        try:
            folder.mkdir(mode=0o700)
            with contextlib.ExitStack() as stack:
                try:
                    _lock(folder, stack)
                except (BlockingIOError, FileNotFoundError):
                    # Another process found it before it was locked, and removes it.
                    if tries_left:
                        continue
                yield folder
                return
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _machine() -> str:
    return f"{zlib.crc32(os.fsencode(platform.node())):08x}"


def _lock(folder: Path, stack: contextlib.ExitStack) -> bool:
    """False if the file system has no locks. Raises if the folder is taken, or gone."""
    descriptor = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    stack.callback(os.close, descriptor)
    if sys.platform == "win32":
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:
        return False
    if not os.path.samestat(os.fstat(descriptor), (folder / "lock").stat()):
        raise FileNotFoundError(folder / "lock")
    return True


@functools.lru_cache(256)
def _remove_abandoned(parent: Path) -> None:
    """Once in a process, or saving many files into one folder would take quadratic time."""
    with contextlib.suppress(OSError), os.scandir(parent) as entries:
        for entry in entries:
            if match := _NAME.fullmatch(entry.name):
                with contextlib.suppress(OSError):
                    _remove_if_abandoned(parent / entry.name, is_local=match[1] == _machine())


def _remove_if_abandoned(folder: Path, is_local: bool) -> None:
    status = folder.lstat()
    if not (stat.S_ISDIR(status.st_mode) and is_own(status)):
        return
    changed = max((file.lstat().st_mtime for file in folder.iterdir()), default=status.st_mtime)
    is_old = time.time() - changed > _SECONDS_UNTIL_ABANDONED
    with contextlib.ExitStack() as stack:
        if not (is_local or is_old) or not (_lock(folder, stack) or is_old):
            return
        shutil.rmtree(folder, ignore_errors=True)
    # NFS keeps the lock's file until it is closed.
    folder.rmdir()
