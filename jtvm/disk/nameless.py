"""Files without a name, which vanish with their process. On Linux they take no room on a disk."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from jtvm.disk.scratch import scratch_folder

_ROOM_FOR_A_KERNEL = 16 << 20


def nameless_file() -> IO[bytes]:
    with contextlib.suppress(AttributeError, OSError):  # The system has no files in memory.
        return os.fdopen(os.memfd_create("jtvm"), "w+b")
    return tempfile.TemporaryFile()


def path_to(descriptor: int) -> Path | None:
    """A path to what is open, however that is renamed. Only Linux has them."""
    path = Path(f"/proc/self/fd/{descriptor}")
    return path if path.exists() else None


@contextlib.contextmanager
def passing_file() -> Iterator[Path]:
    """An empty file, for a library that takes only paths."""
    with nameless_file() as file:
        if path := path_to(file.fileno()):
            yield path
            return
    with scratch_folder(Path(tempfile.gettempdir())) as folder:
        # LLVM ends the process when a write fails.
        if shutil.disk_usage(folder).free < _ROOM_FOR_A_KERNEL:
            raise OSError(errno.ENOSPC, f"the temporary folder {folder.parent} is full; set TMPDIR")
        (folder / "file").touch()
        yield folder / "file"
