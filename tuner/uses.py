"""What the tuner is told of a kernel, and what it answers."""

from __future__ import annotations

from dataclasses import dataclass, field

from jtvm.ir.kernel import Kernel
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.template import Knobs, Schedule


@dataclass(frozen=True)
class Use:
    """A kernel as a plan runs it, under the user's `compile_options`."""

    kernel: Kernel
    options: Knobs = ()
    # Pairs of an operand that is stored to and the operand whose memory it takes.
    aliases: tuple[tuple[int, int], ...] = ()
    # The 64 bits of each argument, in one real run.
    arguments: tuple[int, ...] = field(default=(), compare=False)
    # In a sweep, the number of blocks that it is called for, each time on one thread. Else 0.
    turns: int = 0
    # None for the CPU.
    gpu: CudaTarget | None = None

    @property
    def may_read_its_result(self) -> bool:
        """State is written over, and a sweep adds blocks up."""
        return bool(self.aliases or self.turns)


@dataclass(frozen=True)
class Choice:
    """A schedule, the values of the arguments that it adds, and in words where it came from."""

    schedule: Schedule
    sizes: tuple[int, ...]
    origin: str


class MetKernels:
    """The latest kernels that a process has met, so that a log tells of each only once."""

    def __init__(self, most: int = 1 << 16) -> None:
        self._most = most
        # Oldest first.
        self._hashes: dict[int, None] = {}

    def is_new(self, use: Use, schedule: Schedule) -> bool:
        """True the first time that it is asked."""
        key = hash((schedule, use.options, len(use.kernel.extents)))
        if key in self._hashes:
            return False
        if len(self._hashes) >= self._most:
            del self._hashes[next(iter(self._hashes))]
        self._hashes[key] = None
        return True


@dataclass(frozen=True)
class Task:
    """A kernel to tune: how often a step calls it, and how long one call took there."""

    use: Use
    calls: float
    seconds: float
