"""Replacing a file so that a crash or a full disk leaves the old one whole."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from jtvm.disk.scratch import scratch_folder

# Python's audit hooks get it, with the path, before anything is written.
AUDIT_EVENT = "jtvm.replacing"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A new file to write, which takes the place of `path` once it is all on the disk."""
    target = path.resolve()  # A link stays a link.
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "it is not a regular file")
    if target.exists() and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, "it is read-only")
    sys.audit(AUDIT_EVENT, path)
    # A folder, since a writer may put temporary files of its own beside the one that it is given.
    with scratch_folder(target.parent) as folder:
        partial = folder / "new"
        partial.touch()
        mode = stat.S_IMODE((target if target.exists() else partial).stat().st_mode)
        yield partial
        # Some file systems have no permissions to set.
        with contextlib.suppress(OSError):
            partial.chmod(mode | stat.S_IWUSR)
        _flush(partial, os.O_RDWR)
        partial.replace(target)
    # This makes the new name last. Windows and some file systems cannot do it.
    with contextlib.suppress(OSError):
        _flush(target.parent, os.O_RDONLY)


def _flush(path: Path, access: int) -> None:
    descriptor = os.open(path, access)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
