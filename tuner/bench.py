"""What the tuner's workers do: check a schedule's result, and time it beside others.

Each request names all that it needs, so a worker that has died can simply be replaced.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import NamedTuple

from jtvm.ir.dtypes import ITEMSIZE
from jtvm.tuner.contention import Contention
from jtvm.tuner.operands import Operands, is_finite
from jtvm.tuner.rigs import Built, rig_for, turns_of
from jtvm.tuner.uses import Use

# A kernel that is shorter than this is called several times for one sample.
_SHORTEST_SAMPLE = 3e-4
_MOST_REPEATS = 512
_MOST_OPEN_BYTES = 512 << 20


class Pace(NamedTuple):
    """Each runner's untimed calls before a race, and the fewest calls that one time averages."""

    warmup: int = 0
    rerun: int = 0


class _Bench:
    """One kernel's operands, and the default's result on them."""

    def __init__(self, use: Use, default: Built) -> None:
        self._use = use
        self._operands = Operands(use)
        self.rig = rig = rig_for(use, self._operands)
        # Signs make a lost term stand out, but a root or a logarithm turns them into NaN.
        for is_signed in (True, False):
            self._operands.fill(is_signed)
            self._run_once(default)
            self._expected = self._operands.results()
            if is_finite(self._expected):
                break
        self.seconds, turns = rig.timer(default, 1)(), turns_of(use)
        if self.seconds / turns < _SHORTEST_SAMPLE:
            self.seconds = rig.timer(default, 4)()
        self._repeats = min(math.ceil(_SHORTEST_SAMPLE * turns / self.seconds), _MOST_REPEATS)

    @property
    def nbytes(self) -> int:
        """Each operand has a copy to be checked against."""
        sizes = ((o.size or 0) * ITEMSIZE[o.dtype] for o in self._use.kernel.operands)
        return 2 * sum(sizes) + self.rig.own_bytes

    def _run_once(self, built: Built) -> float:
        self.rig.send()
        seconds = self.rig.timer(built, 1)()
        self.rig.receive()
        return seconds

    def check(self, built: Built) -> tuple[str | None, float]:
        self._operands.reset()
        seconds = self._run_once(built)
        return self._operands.fault(self._expected), seconds

    def race(self, runners: Sequence[Built], rounds: int, pace: Pace) -> list[list[float]]:
        timers = [self.rig.timer(built, max(self._repeats, pace.rerun)) for built in runners]
        samples: list[list[float]] = [[] for _ in runners]
        order = list(range(len(runners)))
        self._operands.reset()
        self.rig.send()
        # The first run wakes the threads and fills the caches.
        timers[0]()
        for built in runners if pace.warmup else ():
            self.rig.timer(built, pace.warmup)()
        for _ in range(rounds):
            for n in order:
                samples[n].append(timers[n]())
            order = [*order[1:], order[0]]
        return samples


_open: dict[tuple[Use, Built], _Bench] = {}
_contention = Contention()


def _bench(use: Use, default: Built) -> _Bench:
    """The latest few stay open, since the budget moves from kernel to kernel and back."""
    bench = _open.pop((use, default), None)
    while bench is None and sum(other.nbytes for other in _open.values()) > _MOST_OPEN_BYTES:
        del _open[next(iter(_open))]
    _open[use, default] = bench = bench or _Bench(use, default)
    return bench


def prepare(use: Use, default: Built) -> float:
    """Set up the kernel's operands, and give a first time of the default."""
    return _bench(use, default).seconds


def check(use: Use, default: Built, candidate: Built) -> tuple[str | None, float]:
    """What is wrong with the candidate's result, if anything, and the seconds of that one run."""
    return _bench(use, default).check(candidate)


def race(
    use: Use, default: Built, runners: Sequence[Built], rounds: int, pace: Pace
) -> list[list[float]]:
    """For each runner, its seconds in each round. They take turns, in an order that rotates."""
    bench = _bench(use, default)
    with contextlib.nullcontext() if use.gpu else _contention.watching():
        return bench.race(runners, rounds, pace)


def is_favoured(use: Use, default: Built, rival: Built, candidate: Built) -> bool:
    """Whether the latest race shared its cores, which helps the one that uses fewer threads."""
    rig = _bench(use, default).rig
    return _contention.was_just_high and rig.threads_used(candidate) < rig.threads_used(rival)


def is_disturbed() -> bool:
    """Whether the races so far had to share their cores."""
    return _contention.is_high
