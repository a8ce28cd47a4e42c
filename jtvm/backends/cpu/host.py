"""What the host's CPU is, found out without TVM."""

from __future__ import annotations

import functools
import os
import platform
import re
import sys
from pathlib import Path

import numpy as np

from jtvm.backends.ranks.job import job, usable_cores
from jtvm.errors import ArgumentError
from jtvm.schedules.cpu.target import CpuTarget

_DEFAULT_L2_BYTES = 1 << 20


def _read(path: str, limit: int = 8192) -> str:
    try:
        with Path(path).open(encoding="ascii", errors="replace") as file:
            return file.read(limit)
    except OSError:
        return ""


@functools.cache
def features() -> frozenset[str]:
    """The instruction sets that both the CPU and the system support, by NumPy's names."""
    table = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    return frozenset(name for name, present in table.items() if present)


def _identity() -> str:
    first_core = _read("/proc/cpuinfo").partition("\n\n")[0]
    fields = r"vendor_id|cpu family|model|model name|flags|Features|CPU implementer|CPU part"
    described = re.findall(rf"^(?:{fields})\s*: (.*)$", first_core, re.MULTILINE)
    parts = [platform.system(), platform.machine(), *(described or [platform.processor()])]
    return " ".join([*parts, *sorted(features())])


def model_name() -> str:
    name = re.search(r"^model name\s*: (.*)$", _read("/proc/cpuinfo"), re.MULTILINE)
    return name[1].strip() if name else platform.processor() or platform.machine()


def _l2_bytes() -> int:
    size = re.match(r"(\d+)K", _read("/sys/devices/system/cpu/cpu0/cache/index2/size"))
    return min(max(int(size[1]) << 10, 256 << 10), 2 << 20) if size else _DEFAULT_L2_BYTES


def _threads() -> int:
    if asked := os.environ.get("JTVM_NUM_THREADS", "").strip():
        if not re.fullmatch(r"\d{1,9}", asked) or not 1 <= int(asked) <= 1024:
            raise ArgumentError(f"JTVM_NUM_THREADS must be a number from 1 to 1024, not {asked!r}")
        return int(asked)
    cores = job.cores or len(usable_cores())
    # A container may be allowed less time than its cores have.
    quota = re.match(r"(\d+) (\d+)", _read("/sys/fs/cgroup/cpu.max"))
    allowed = -(-int(quota[1]) // int(quota[2])) if quota else None
    return min(cores, max(allowed // job.local_size, 1)) if allowed else cores


@functools.cache
def machine_bytes() -> int:
    """The memory of the machine or of the container, with swap. Only Linux sets a bound."""
    sizes = dict(re.findall(r"^(MemTotal|SwapTotal): +(\d+) kB$", _read("/proc/meminfo"), re.M))
    if len(sizes) < 2:
        return sys.maxsize
    memory, allowed = int(sizes["MemTotal"]) << 10, _read("/sys/fs/cgroup/memory.max").strip()
    memory = min(memory, int(allowed)) if allowed.isdecimal() else memory
    return memory + (int(sizes["SwapTotal"]) << 10)


@functools.cache
def host_target() -> CpuTarget:
    vector_bytes = 64 if "AVX512_SKX" in features() else 32 if "AVX" in features() else 16
    is_x86 = "SSE2" in features()
    registers = 16 if is_x86 and vector_bytes < 64 else 32
    return CpuTarget(_identity(), vector_bytes, registers, _l2_bytes(), _threads())
