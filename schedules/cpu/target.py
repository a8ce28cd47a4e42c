"""What schedules for a CPU are worked out from."""

from dataclasses import dataclass

CACHE_LINE = 64


@dataclass(frozen=True)
class CpuTarget:
    """`identity` tells apart CPUs whose code differs."""

    identity: str
    vector_bytes: int
    vector_registers: int
    l2_bytes: int
    threads: int
