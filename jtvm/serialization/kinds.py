"""Telling the kinds of file apart by their content."""

from __future__ import annotations

import contextlib
import gzip
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from jtvm.disk.scratch import scratch_folder
from jtvm.errors import CheckpointError
from jtvm.serialization import native, pickles, pytorch
from jtvm.serialization.allowance import Allowance

GZIP_MARK = b"\x1f\x8b"
_HEAD_SIZE = 512
_CHUNK = 1 << 20
# What people get in place of a checkpoint: the offset of a mark, the mark, and the advice.
_LOOKALIKES = (
    (0, b"version https://git-lfs", "a Git LFS pointer; fetch the file with `git lfs pull`"),
    (0, b"<", "a web page, as a failed download leaves"),
    (0, GZIP_MARK, "compressed again; unpack it first"),
    (0, b"\x93NUMPY", "a NumPy file; read it with numpy.load"),
    (257, b"ustar", "a tar archive; unpack it or, if PyTorch wrote it, save it again there"),
)


def read(file: BinaryIO, path: Path, allowance: Allowance) -> Any:
    head = file.read(_HEAD_SIZE)
    file.seek(0)
    if head.startswith(GZIP_MARK) and not _is_safetensors(head):
        return _read_gzipped(file, allowance)
    return _reader(head, path)(file, allowance)


def _is_safetensors(head: bytes) -> bool:
    """This is asked first, since the low bytes of the header's length can look like any mark."""
    return head[4:9] == b"\0\0\0\0{"


def _reader(head: bytes, path: Path) -> Callable[[BinaryIO, Allowance], Any]:
    if not head:
        raise CheckpointError("it is empty")
    if _is_safetensors(head):
        return lambda _, allowance: native.read(path, allowance)
    if head.startswith(b"PK\x03\x04"):
        return pytorch.read_zip
    if pytorch.LEGACY_MARK in head[:32]:
        return pytorch.read_legacy
    if head.startswith(pickles.FIRST_BYTES):
        return pickles.read
    for offset, mark, what in _LOOKALIKES:
        if head.startswith(mark, offset):
            raise CheckpointError(f"it is {what}")
    raise CheckpointError(
        f"it is truncated, or no file of jtvm, Jittor, PyTorch or safetensors: it starts with "
        f"{head[:16]!r}"
    )


def _read_gzipped(file: BinaryIO, allowance: Allowance) -> Any:
    """By way of a temporary file, since safetensors reads from a path."""
    with gzip.open(file) as packed, contextlib.ExitStack() as stack:
        try:
            folder = stack.enter_context(scratch_folder(Path(tempfile.gettempdir())))
        except OSError as error:
            raise CheckpointError(f"it cannot be unpacked: {error}; set TMPDIR") from error
        path, chunk = folder / "unpacked", packed.read(_HEAD_SIZE)
        try:
            reader = _reader(chunk, path)
        except CheckpointError as error:
            raise CheckpointError(f"inside its gzip stream, {error}") from None
        try:
            with path.open("wb") as copy:
                while chunk:
                    allowance.take_bytes(copy.write(chunk))
                    chunk = packed.read(_CHUNK)
        except gzip.BadGzipFile:
            raise
        except OSError as error:
            raise CheckpointError(f"it cannot be unpacked to {folder}: {error.strerror}") from error
        with path.open("rb") as unpacked:
            return reader(unpacked, allowance)
