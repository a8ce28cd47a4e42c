"""Runs one kernel on made-up operands, on the device that it is for."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from jtvm.backends.binary import Binary
from jtvm.backends.buffer import Buffer
from jtvm.backends.calls import ZERO_SLOT, Call, LoadedKernel, Word
from jtvm.backends.cpu import kernel_cache
from jtvm.backends.cpu.host import host_target
from jtvm.backends.cpu.launch import CallSequence
from jtvm.backends.cpu.pool import system_block
from jtvm.backends.cuda import kernel_cache as cuda_cache
from jtvm.backends.cuda.gpu import Gpu, gpu_like
from jtvm.backends.cuda.graphs import RUNS_BEFORE_CAPTURE
from jtvm.backends.cuda.launch import Launches
from jtvm.ir.layout import aligned_bytes
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.tuner.defaults import cpu_target_for
from jtvm.tuner.operands import MARGIN, Operands
from jtvm.tuner.uses import Choice, Use

_WORKSPACE_SLOT = 1

# Runs some calls, and gives the seconds of one.
Timer = Callable[[], float]


@dataclass(frozen=True)
class Built:
    choice: Choice
    binary: Binary


class Rig(Protocol):
    @property
    def own_bytes(self) -> int:
        """The memory that it holds besides the operands."""

    def timer(self, built: Built, count: int) -> Timer: ...

    def threads_used(self, built: Built) -> int:
        """Those of the host."""

    def send(self) -> None:
        """The operands have been changed on the host."""

    def receive(self) -> None:
        """The operands are about to be read on the host."""


@functools.lru_cache(32)
def _loaded(built: Built, gpu: Gpu | None) -> LoadedKernel:
    schedule, binary = built.choice.schedule, built.binary
    return cuda_cache.load(schedule, binary, gpu) if gpu else kernel_cache.load(schedule, binary)


def _call(use: Use, built: Built, addresses: list[int], gpu: Gpu | None) -> Call:
    words = [*(Word(ZERO_SLOT, address) for address in addresses), Word(_WORKSPACE_SLOT)]
    arguments = [Word(ZERO_SLOT, n) for n in (*use.arguments, *built.choice.sizes)]
    return Call(_loaded(built, gpu), words, arguments)


def turns_of(use: Use) -> int:
    """A sweep's kernel counts with the blocks that fall to one thread, as in a profile."""
    return math.ceil(use.turns / host_target().threads) or 1


class _HostRig:
    def __init__(self, use: Use, operands: Operands) -> None:
        self._use = use
        self._addresses = [operands.blocks[n].address + MARGIN for n in operands.owners]
        self._memory = system_block(1)

    @property
    def own_bytes(self) -> int:
        return self._memory.capacity

    def _calls(self, built: Built, count: int) -> CallSequence:
        calls = [_call(self._use, built, self._addresses, None)] * count
        driver, threads = kernel_cache.load_driver(), cpu_target_for(self._use).threads
        return CallSequence(driver, calls, _WORKSPACE_SLOT + 1, threads)

    def timer(self, built: Built, count: int) -> Timer:
        return functools.partial(self._run, self._calls(built, count), count)

    def _run(self, calls: CallSequence, count: int) -> float:
        workspace = aligned_bytes(calls.workspace_bytes, "int8")
        if workspace + calls.scratch_bytes > self._memory.capacity:
            self._memory = system_block(workspace + calls.scratch_bytes)
        calls.table[_WORKSPACE_SLOT] = self._memory.address
        start = time.perf_counter()
        calls.run(self._memory.address + workspace, 0, count)
        return (time.perf_counter() - start) / count * turns_of(self._use)

    def threads_used(self, built: Built) -> int:
        return self._calls(built, 1).threads_used

    def send(self) -> None:
        """The kernel works on the operands themselves."""

    receive = send


class _GpuRig:
    """It has a copy of each operand, margins included."""

    def __init__(self, use: Use, target: CudaTarget, operands: Operands) -> None:
        self._use, self._blocks = use, operands.blocks
        self._gpu = gpu = gpu_like(target)
        self._copies = {n: Buffer(gpu.pool, x.capacity, "uint8") for n, x in self._blocks.items()}
        self._addresses = [self._copies[n].address + MARGIN for n in operands.owners]
        self.own_bytes = sum(block.capacity for block in self._blocks.values())

    def timer(self, built: Built, count: int) -> Timer:
        """Several calls run as a graph, as in a step, so that Python's time does not count."""
        gpu = self._gpu
        calls = [_call(self._use, built, self._addresses, gpu)] * count
        launches = Launches(gpu, calls, _WORKSPACE_SLOT + 1, [built.choice.schedule] * count)

        def run() -> float:
            launches.table[_WORKSPACE_SLOT] = gpu.memory.arena.reserve(launches.workspace_bytes)
            launches.run(0, 0, 0)
            start = gpu.mark(is_timed=True)
            launches.run(0, 0, count)
            return max(gpu.mark(is_timed=True).seconds_since(start) / count, 1e-9)

        for _ in range(RUNS_BEFORE_CAPTURE + 1 if count > 1 else 0):
            run()
        return run

    def threads_used(self, built: Built) -> int:
        return 1

    def send(self) -> None:
        for n, block in self._blocks.items():
            self._gpu.copier.upload(self._copies[n].address, block.memory)

    def receive(self) -> None:
        for n, block in self._blocks.items():
            self._gpu.copier.read(self._copies[n].address, block.memory)


def rig_for(use: Use, operands: Operands) -> Rig:
    return _GpuRig(use, use.gpu, operands) if use.gpu else _HostRig(use, operands)
