"""What the tuner is told of a kernel, and what it answers."""

from __future__ import annotations

from dataclasses import dataclass, field

from jtvm.ir.kernel import Kernel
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


@dataclass(frozen=True)
class Choice:
    """A schedule, the values of the arguments that it adds, and in words where it came from."""

    schedule: Schedule
    sizes: tuple[int, ...]
    origin: str


@dataclass(frozen=True)
class Task:
    """A kernel to tune: how often a step calls it, and how long one call took there."""

    use: Use
    calls: float
    seconds: float
