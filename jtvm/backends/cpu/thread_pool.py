"""TVM's pool of threads: its settings, and what a forked child does without those threads."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from functools import partial
from pathlib import Path

_PT_TLS = 7
_RTLD_DI_TLS_DATA = 10
_WORD = ctypes.sizeof(ctypes.c_void_p)


class _Pool(ctypes.Structure):
    """TVM's `ThreadPool`, of which each thread that has run a parallel loop has one."""

    _fields_ = (
        ("workers", ctypes.c_int),
        ("workers_used", ctypes.c_int),
        ("caller_works", ctypes.c_bool),
        ("queues_begin", ctypes.c_size_t),
        ("queues_end", ctypes.c_size_t),
        ("queues_capacity", ctypes.c_size_t),
        ("threads", ctypes.c_size_t),
    )

    @property
    def has_threads(self) -> bool:
        """Also false for memory that holds something else: a pool has a queue for each worker."""
        return bool(
            self.workers > 1
            and 0 < self.workers_used <= self.workers
            and self.queues_end - self.queues_begin == self.workers * _WORD
            and self.queues_capacity >= self.queues_end
            and self.threads
        )


def configure(runtime: Path, threads: int) -> None:
    """TVM's own defaults take half the cores, pin threads, and spin for 180 ms after a kernel."""
    os.environ["TVM_NUM_THREADS"] = str(threads)
    os.environ.setdefault("TVM_BIND_THREADS", "0")
    os.environ.setdefault("TVM_THREAD_POOL_SPIN_COUNT", "3000")
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=partial(_forget_threads, runtime))


def _forget_threads(runtime: Path) -> None:
    """A child has none of the pool's threads, and would wait for them in a kernel and at its exit.

    TVM has no call that drops a pool without waiting, so the pool is emptied where it lies.
    """
    os.environ["TVM_NUM_THREADS"] = "1"
    if sys.platform != "linux" or not (start := _thread_locals(runtime)):
        return
    for offset in range(0, _thread_local_bytes(runtime) - ctypes.sizeof(_Pool) + 1, _WORD):
        if (pool := _Pool.from_address(start + offset)).has_threads:
            pool.workers = pool.workers_used = 1
            pool.queues_begin = pool.queues_end = pool.queues_capacity = pool.threads = 0


def _thread_locals(library: Path) -> int | None:
    """Where the library keeps this thread's variables, if it has used any."""
    start = ctypes.c_void_p()
    try:
        handle = ctypes.c_void_p(ctypes.CDLL(str(library), os.RTLD_NOLOAD)._handle)
    except OSError:
        return None
    ctypes.CDLL("libdl.so.2").dlinfo(handle, _RTLD_DI_TLS_DATA, ctypes.byref(start))
    return start.value


def _thread_local_bytes(library: Path) -> int:
    """From the program headers of its ELF file."""
    with library.open("rb") as file:
        first, length, count = struct.unpack("=32xQ14xHH", file.read(58))
        file.seek(first)
        segments = [struct.unpack_from("=I36xQ", file.read(length)) for _ in range(count)]
    return sum(size for kind, size in segments if kind == _PT_TLS)
