"""What schedules for a GPU are worked out from."""

from __future__ import annotations

from dataclasses import dataclass

WARP = 32
MOST_THREADS = 1024
MOST_BLOCKS = 2**31 - 1
# What a block may declare on every architecture.
SHARED_BYTES = 48 << 10
# The widest load of one thread.
VECTOR_BYTES = 16


@dataclass(frozen=True)
class CudaTarget:
    """A model of GPU, and the flags that bear on its kernels. `arch` is 90 for sm_90.

    The flags may choose a config, but never change the code of a schedule.
    """

    name: str
    arch: int
    multiprocessors: int
    allows_tf32: bool = False
    is_deterministic: bool = False
    hoists_atomics: bool = True

    @property
    def model(self) -> tuple[str, int, int]:
        return self.name, self.arch, self.multiprocessors
