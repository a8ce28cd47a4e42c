"""The kernel cache of the device that a kernel is for. A `gpu` of None is the CPU."""

from __future__ import annotations

import importlib

from jtvm.backends import cache_files
from jtvm.backends.binary import Binary
from jtvm.backends.cpu import kernel_cache
from jtvm.backends.cuda import kernel_cache as cuda_cache
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.template import Schedule


def warm_up() -> None:
    importlib.import_module("jtvm.backends.cpu.codegen")


def build(schedule: Schedule, gpu: CudaTarget | None) -> Binary:
    return cuda_cache.build(schedule, gpu) if gpu else kernel_cache.build(schedule)


def _compiler(gpu: CudaTarget | None) -> bytes:
    return cuda_cache.compiler_for(gpu) if gpu else kernel_cache.host_compiler()


def find(schedule: Schedule, gpu: CudaTarget | None) -> Binary | None:
    return cache_files.read(cache_files.path_for(_compiler(gpu), schedule))


def keep(schedule: Schedule, gpu: CudaTarget | None, binary: Binary) -> None:
    cache_files.write(cache_files.path_for(_compiler(gpu), schedule), binary)
