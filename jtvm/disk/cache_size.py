"""Keeps the kernel cache within `cache_size_limit`, by removing what was used longest ago.

Listing a large cache is slow, so processes share a tally: a file with one byte for each block that
the entries take. Appending to it needs no lock. It is an estimate, which each listing corrects.
"""

from __future__ import annotations

import contextlib
import os
import re
import stat
import time
from pathlib import Path

from jtvm.settings import flags

TALLY = ".jtvm-size"
_BLOCK_BYTES = 4096
_BLOCKS_BETWEEN_LISTINGS = 4096
# A full cache shrinks to this share of its limit, so that the next kernels need no listing.
_SHARE_KEPT = 0.8
# The names that the cache gives to a kernel, and to one that is being written.
_OWN_NAME = re.compile(r"[0-9a-f]{40}|tmp\w{8}\.partial")
# A file that has been half written for this long is that of a killed process.
_SECONDS_TO_WRITE = 600


def own_files(folder: Path) -> dict[str, os.stat_result]:
    """By name. Whatever else is in the folder is never counted or removed."""
    files = {}
    with os.scandir(folder) as entries:
        for entry in entries:
            # Another process may rename or remove a file meanwhile.
            with contextlib.suppress(FileNotFoundError):
                status = entry.stat(follow_symlinks=False)
                if _OWN_NAME.fullmatch(entry.name) and stat.S_ISREG(status.st_mode):
                    files[entry.name] = status
    return files


def grow(folder: Path, size: int) -> None:
    """Takes note of a new entry of `size` bytes, and makes room if that is needed."""
    descriptor = os.open(folder / TALLY, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        before = os.fstat(descriptor).st_size
        after = before + os.write(descriptor, bytes(_blocks(size)))
        is_due = (
            not before or before // _BLOCKS_BETWEEN_LISTINGS < after // _BLOCKS_BETWEEN_LISTINGS
        )
        if is_due or _is_over_limit(after):
            left = _trim(folder)
            added_meanwhile = max(os.fstat(descriptor).st_size - after, 0)
            os.ftruncate(descriptor, left + added_meanwhile)
    finally:
        os.close(descriptor)


def _blocks(size: int) -> int:
    return -(-size // _BLOCK_BYTES)


def _is_over_limit(blocks: int, share: float = 1) -> bool:
    return 0 <= flags.cache_size_limit * share < blocks * _BLOCK_BYTES


def _trim(folder: Path) -> int:
    """Gives the blocks that are left. A process that has read an entry no longer needs its file."""
    kernels = {}
    for name, status in own_files(folder).items():
        if not name.endswith(".partial"):
            kernels[name] = status
        elif time.time() - status.st_mtime > _SECONDS_TO_WRITE:
            (folder / name).unlink(missing_ok=True)
    blocks = sum(_blocks(status.st_size) for status in kernels.values())
    if _is_over_limit(blocks):
        for name in sorted(kernels, key=lambda name: kernels[name].st_mtime_ns):
            if not _is_over_limit(blocks, _SHARE_KEPT):
                break
            (folder / name).unlink(missing_ok=True)
            blocks -= _blocks(kernels[name].st_size)
    return blocks
