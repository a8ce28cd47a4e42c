"""Telling the kinds of file apart by their content."""

from __future__ import annotations

from pathlib import Path
from typing import Any, BinaryIO

from jtvm.errors import CheckpointError
from jtvm.serialization import native, pickles, pytorch

_HEAD_SIZE = 512
# What people get in place of a checkpoint: the offset of a mark, the mark, and the advice.
_LOOKALIKES = (
    (0, b"version https://git-lfs", "a Git LFS pointer; fetch the file with `git lfs pull`"),
    (0, b"<", "a web page, as a failed download leaves"),
    (0, b"\x1f\x8b", "compressed with gzip; unpack it first"),
    (0, b"\x93NUMPY", "a NumPy file; read it with numpy.load"),
    (257, b"ustar", "a tar archive; unpack it or, if PyTorch wrote it, save it again there"),
)


def read(file: BinaryIO, path: Path, trusted: bool) -> Any:
    head = file.read(_HEAD_SIZE)
    file.seek(0)
    if not head:
        raise CheckpointError("it is empty")
    # This comes first, since the low bytes of the header's length can look like any other mark.
    if head[4:9] == b"\0\0\0\0{":
        return native.read(path)
    if head.startswith(b"PK\x03\x04"):
        return pytorch.read_zip(file, trusted)
    if pytorch.LEGACY_MARK in head[:32]:
        return pytorch.read_legacy(file, trusted)
    if head.startswith(pickles.FIRST_BYTES):
        return pickles.read(file, trusted)
    for offset, mark, what in _LOOKALIKES:
        if head.startswith(mark, offset):
            raise CheckpointError(f"it is {what}")
    raise CheckpointError(
        f"it is truncated, or no file of jtvm, Jittor, PyTorch or safetensors: it starts with "
        f"{head[:16]!r}"
    )
