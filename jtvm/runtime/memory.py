"""The state of the memory pools, and handing back what they do not use."""

from __future__ import annotations

import os
from typing import NamedTuple

from jtvm.backends import loans
from jtvm.backends.arena import host_arena
from jtvm.backends.cpu.pool import host_ledger
from jtvm.graph.liveness import lock
from jtvm.runtime.devices import Device, gpus, live_devices
from jtvm.settings import watch_flag


def release_idle_memory() -> None:
    """Hand the pools' free blocks and the executor's work spaces back to the system."""
    with lock:
        loans.settle(wait=True)
        host_arena.release()
        for device in live_devices():
            device.pool.trim()
        for gpu in gpus:
            gpu.memory.release_idle()


def _apply_limit(limit: int) -> None:
    """Cached blocks are given out unchecked."""
    if limit >= 0:
        release_idle_memory()


watch_flag("cpu_mem_limit", _apply_limit)
watch_flag("device_mem_limit", _apply_limit)


class MemInfo(NamedTuple):
    """Bytes: what the host and a GPU have, and what jtvm has taken of that, idle blocks too."""

    total_cpu_ram: int
    total_cuda_ram: int
    total_cpu_used: int
    total_cuda_used: int


def mem_info(device: Device | None) -> MemInfo:
    """Of the host, and of the device if it is a GPU."""
    gpu = device and device.gpu
    total, used = (gpu.total_bytes, gpu.memory.ledger.taken) if gpu else (0, 0)
    ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return MemInfo(ram, total, host_ledger.taken, used)


def memory_in_use(gpu: object = None) -> dict[str, int]:
    """Bytes: what the pools of a GPU, or the host's, have, how much is free, and the work space."""
    pools = [device.pool for device in live_devices() if device.gpu is gpu]
    arena = next((each.memory.arena for each in gpus if each is gpu), host_arena)
    return {
        "pool": sum(pool.reserved_bytes for pool in pools),
        "free": sum(pool.idle_bytes for pool in pools),
        "arena": arena.capacity,
    }
