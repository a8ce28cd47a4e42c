"""Loads a cubin onto a GPU."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from ctypes import c_void_p
from typing import Protocol

from jtvm.backends.binary import Binary
from jtvm.backends.calls import LoadedKernel
from jtvm.backends.cuda.gpu import Gpu
from jtvm.backends.cuda.libraries import result_of
from jtvm.ir.expr import ZERO


def phase_name(number: int) -> str:
    return f"phase{number}"


class Routine(Protocol):
    """A library's part of a kernel. Its workspace lies behind the binary's own."""

    @property
    def workspace_bytes(self) -> int: ...

    @property
    def words(self) -> tuple[int, ...]:
        """Which of the call's words it reads."""

    def run(self, words: Sequence[int]) -> None:
        """Queues the work. The GPU's context is current, and its stream may be under capture."""


class GpuKernel(LoadedKernel):
    """It has a function for each phase. One with no threads has none, and stands for `routine`."""

    def __init__(self, gpu: Gpu, binary: Binary, routine: Routine | None = None) -> None:
        self._gpu, self._module, self.routine = gpu, 0, routine
        more = routine.workspace_bytes if routine else 0
        self.binary = dataclasses.replace(binary, workspace_bytes=binary.workspace_bytes + more)
        with gpu:
            if binary.code:
                self._module = result_of(gpu.cuda.cuModuleLoadData, c_void_p, binary.code)
            self.functions = [
                0 if threads == ZERO else self._function(phase_name(n))
                for n, (_, threads) in enumerate(binary.phases)
            ]
        self.handle = next(filter(None, self.functions), id(routine))

    def _function(self, name: str) -> int:
        return result_of(self._gpu.cuda.cuModuleGetFunction, c_void_p, self._module, name.encode())

    def __del__(self) -> None:
        if self._module:
            self._gpu.discard(self._gpu.cuda.cuModuleUnload, self._module)
