"""Replacing a file so that a crash or a full disk leaves the old one whole."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A new file to write, which takes the place of `path` once it is all on the disk."""
    target = path.resolve()  # A link stays a link.
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "it is not a regular file")
    if target.exists() and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, "it is read-only")
    partial = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.partial")
    partial.touch(exist_ok=False)
    try:
        mode = stat.S_IMODE((target if target.exists() else partial).stat().st_mode)
        yield partial
        # Some file systems have no permissions to set.
        with contextlib.suppress(OSError):
            partial.chmod(mode | stat.S_IWUSR)
        _flush(partial, os.O_RDWR)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    # This makes the new name last. Windows and some file systems cannot do it.
    with contextlib.suppress(OSError):
        _flush(target.parent, os.O_RDONLY)


def _flush(path: Path, access: int) -> None:
    descriptor = os.open(path, access)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
