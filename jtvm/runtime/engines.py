"""What a plan needs of the device that it runs on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from jtvm.backends.arena import Arena
from jtvm.backends.calls import Call, LoadedKernel
from jtvm.backends.cpu.engine import HostEngine
from jtvm.backends.cpu.pool import Block
from jtvm.schedules.template import Schedule

if TYPE_CHECKING:
    from jtvm.backends.cuda.gpu import Gpu


class Calls(Protocol):
    """A plan's calls. Write addresses and scalars into `table`, then `run` some of them."""

    table: memoryview
    kernels: list[LoadedKernel]
    workspace_bytes: int
    scratch_bytes: int

    @property
    def has_finished(self) -> bool: ...
    def forget_progress(self) -> None: ...
    def run(self, scratch: int, first: int, stop: int) -> None: ...
    def time(self, scratch: int, number: int) -> tuple[int, int]: ...


class Engine(Protocol):
    arena: Arena

    def load_kernels(self, schedules: Sequence[Schedule]) -> Sequence[LoadedKernel]: ...
    def sequence(self, calls: Sequence[Call], slots: int, names: Sequence[object]) -> Calls: ...
    def new_block(self, nbytes: int) -> Block: ...
    def copy(self, address: int, source: int, nbytes: int) -> None: ...
    def read_arena(self, places: Sequence[tuple[str, int]]) -> list[int]:
        """The integers that kernels have left there, each given by its dtype and offset."""


_HOST = HostEngine()


def engine_for(gpu: Gpu | None) -> Engine:
    if gpu is None:
        return _HOST
    # A program with no GPU does not pay for the import.
    from jtvm.backends.cuda.engine import GpuEngine

    return GpuEngine(gpu)
