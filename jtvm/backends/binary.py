"""A compiled kernel, and its form on disk."""

from __future__ import annotations

import json
from dataclasses import dataclass

from jtvm.ir.expr import Expr

SYMBOL = "kernel"
FORMAT_VERSION = 2
_MAGIC = b"jtvm-kernel-%d\n" % FORMAT_VERSION


@dataclass(frozen=True)
class Binary:
    """An object file or a cubin, with two expressions of the arguments for each phase.

    For the CPU they are its iterations and cycles, and for a GPU its blocks and their threads.
    """

    code: bytes
    phases: tuple[tuple[Expr, Expr], ...] = ()
    workspace_bytes: int = 0
    scratch_bytes: int = 0

    def to_bytes(self) -> bytes:
        phases = [[count.to_json(), work.to_json()] for count, work in self.phases]
        header = json.dumps([phases, self.workspace_bytes, self.scratch_bytes])
        return _MAGIC + header.encode() + b"\n" + self.code

    @staticmethod
    def from_bytes(data: bytes) -> Binary | None:
        """None if the data is of another format."""
        if not data.startswith(_MAGIC):
            return None
        header, _, code = data.removeprefix(_MAGIC).partition(b"\n")
        phases, workspace_bytes, scratch_bytes = json.loads(header)
        decoded = tuple((Expr.from_json(count), Expr.from_json(work)) for count, work in phases)
        return Binary(code, decoded, workspace_bytes, scratch_bytes)
