"""Compiled kernels for GPUs, by schedule: in the process, then on disk, and else built."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from jtvm.backends import cache_files
from jtvm.backends.binary import Binary
from jtvm.backends.cuda import nvrtc
from jtvm.backends.cuda.gpu import Gpu
from jtvm.backends.cuda.loader import GpuKernel
from jtvm.backends.cuda.relay import routine_for
from jtvm.backends.recent_kernels import kept_or_loaded
from jtvm.errors import CompileError
from jtvm.schedules.cuda.relay import CUDA_RELAY
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.template import Schedule

_loaded: dict[Gpu, dict[Schedule, GpuKernel]] = {}


@functools.cache
def _compiler_identity(arch: int, multiprocessors: int) -> bytes:
    return cache_files.compiler_digest(f"sm_{arch} {multiprocessors} {nvrtc.version()}", "cpu")


def compiler_for(target: CudaTarget) -> bytes:
    return _compiler_identity(target.arch, target.multiprocessors)


def build(schedule: Schedule, target: CudaTarget) -> Binary:
    """It needs no GPU."""
    from jtvm.backends.cuda import codegen

    try:
        return codegen.build(schedule.emit(target), target.arch)
    except Exception as error:
        raise CompileError(f"cannot build the kernel {schedule}: {error}") from error


def load(schedule: Schedule, binary: Binary, gpu: Gpu) -> GpuKernel:
    """The schedule's code, ready to be launched. The process's cache does not keep it."""
    is_relayed = schedule.template == CUDA_RELAY
    routine = routine_for(schedule, gpu, binary.workspace_bytes) if is_relayed else None
    return GpuKernel(gpu, binary, routine)


def load_kernels(schedules: Sequence[Schedule], gpu: Gpu) -> list[GpuKernel]:
    return kept_or_loaded(_loaded.setdefault(gpu, {}), schedules, functools.partial(_load_new, gpu))


def _load_new(gpu: Gpu, schedules: Sequence[Schedule]) -> dict[Schedule, GpuKernel]:
    for_gpu, tools = functools.partial(build, target=gpu.target), f"{__package__}.codegen"
    binaries = cache_files.binaries_of(schedules, compiler_for(gpu.target), for_gpu, tools)
    return {
        schedule: gpu.memory.making_room(functools.partial(load, schedule, binary, gpu))
        for schedule, binary in binaries.items()
    }
