"""Jittor's files: a pickle, its SHA-1, and a mark. Plain pickles lack the last two."""

from __future__ import annotations

import hashlib
import io
from typing import Any, BinaryIO

from jtvm.errors import CheckpointError
from jtvm.serialization.allowance import Allowance
from jtvm.serialization.unpickler import Unpickler

# The mark of protocols from 2 on, and how a container or an object starts in the earlier ones.
FIRST_BYTES = (b"\x80", b"(", b"}", b"]", b"c")
_MARK = b"HCAJSLHD"
_TRAILER_SIZE = 20 + len(_MARK)


def read(file: BinaryIO, allowance: Allowance) -> Any:
    content = file.read()
    is_marked = content.endswith(_MARK)
    if is_marked and _trailer(content, len(content) - _TRAILER_SIZE) != content[-_TRAILER_SIZE:]:
        raise CheckpointError("it is damaged: its checksum does not match")
    stream = io.BytesIO(content)
    state = Unpickler(stream, allowance).load()
    end, rest = stream.tell(), stream.read(_TRAILER_SIZE)
    if rest and not is_marked and _trailer(content, end).startswith(rest):
        raise CheckpointError("it is truncated within its checksum")
    return state


def _trailer(content: bytes, size: int) -> bytes:
    return hashlib.sha1(memoryview(content)[:size], usedforsecurity=False).digest() + _MARK
