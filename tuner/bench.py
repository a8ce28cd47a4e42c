"""What the tuner's workers do: build a schedule, check its result, and time it beside others.

Each request names all that it needs, so a worker that has died can simply be replaced.
"""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from jtvm.backends.binary import Binary
from jtvm.backends.calls import ZERO_SLOT, Call, Word
from jtvm.backends.cpu import kernel_cache
from jtvm.backends.cpu.host import host_target
from jtvm.backends.cpu.launch import CallSequence
from jtvm.backends.cpu.loader import Loaded
from jtvm.backends.cpu.pool import system_block
from jtvm.ir.dtypes import ITEMSIZE
from jtvm.ir.layout import aligned_bytes
from jtvm.tuner.contention import Contention
from jtvm.tuner.defaults import cpu_target_for
from jtvm.tuner.operands import Operands, is_finite
from jtvm.tuner.uses import Choice, Use

# A kernel that is shorter than this is called several times for one sample.
_SHORTEST_SAMPLE = 3e-4
_MOST_REPEATS = 512
_MOST_OPEN_BYTES = 512 << 20
_WORKSPACE_SLOT = 1


@dataclass(frozen=True)
class Built:
    choice: Choice
    binary: Binary


def warm_up() -> None:
    import jtvm.backends.cpu.codegen  # noqa: F401


@functools.lru_cache(32)
def _loaded(built: Built) -> Loaded:
    return kernel_cache.load(built.choice.schedule, built.binary)


class _Bench:
    """One kernel's operands, and the default's result on them."""

    def __init__(self, use: Use, default: Built) -> None:
        self._use = use
        # A sweep's kernel counts with the blocks that fall to one thread, as in a profile.
        self._turns = math.ceil(use.turns / host_target().threads) or 1
        self._operands = Operands(use)
        self._memory = system_block(1)
        # Signs make a lost term stand out, but a root or a logarithm turns them into NaN.
        for is_signed in (True, False):
            self._operands.fill(is_signed)
            self._run(self._calls(default, 1), 1)
            self._expected = self._operands.results()
            if is_finite(self._expected):
                break
        self.seconds = self._run(self._calls(default, 1), 1)
        if self.seconds / self._turns < _SHORTEST_SAMPLE:
            self.seconds = self._run(self._calls(default, 4), 4)
        self._repeats = min(math.ceil(_SHORTEST_SAMPLE * self._turns / self.seconds), _MOST_REPEATS)

    @property
    def nbytes(self) -> int:
        """Each operand has a copy to be checked against."""
        sizes = ((o.size or 0) * ITEMSIZE[o.dtype] for o in self._use.kernel.operands)
        return 2 * sum(sizes) + self._memory.capacity

    def threads_used(self, built: Built) -> int:
        return self._calls(built, 1).threads_used

    def _calls(self, built: Built, count: int) -> CallSequence:
        addresses = [Word(ZERO_SLOT, address) for address in self._operands.addresses]
        arguments = [Word(ZERO_SLOT, n) for n in (*self._use.arguments, *built.choice.sizes)]
        call = Call(_loaded(built), [*addresses, Word(_WORKSPACE_SLOT)], arguments)
        driver, threads = kernel_cache.load_driver(), cpu_target_for(self._use).threads
        return CallSequence(driver, [call] * count, _WORKSPACE_SLOT + 1, threads)

    def _run(self, calls: CallSequence, count: int) -> float:
        workspace = aligned_bytes(calls.workspace_bytes, "int8")
        if workspace + calls.scratch_bytes > self._memory.capacity:
            self._memory = system_block(workspace + calls.scratch_bytes)
        calls.table[_WORKSPACE_SLOT] = self._memory.address
        start = time.perf_counter()
        calls.run(self._memory.address + workspace, 0, count)
        return (time.perf_counter() - start) / count * self._turns

    def check(self, built: Built) -> tuple[str | None, float]:
        self._operands.reset()
        seconds = self._run(self._calls(built, 1), 1)
        return self._operands.fault(self._expected), seconds

    def race(self, runners: Sequence[Built], rounds: int) -> list[list[float]]:
        sequences = [self._calls(built, self._repeats) for built in runners]
        samples: list[list[float]] = [[] for _ in runners]
        order = list(range(len(runners)))
        self._operands.reset()
        # The first run wakes the threads and fills the caches.
        self._run(sequences[0], self._repeats)
        for _ in range(rounds):
            for n in order:
                samples[n].append(self._run(sequences[n], self._repeats))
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


def race(use: Use, default: Built, runners: Sequence[Built], rounds: int) -> list[list[float]]:
    """For each runner, its seconds in each round. They take turns, in an order that rotates."""
    bench = _bench(use, default)
    with _contention.watching():
        return bench.race(runners, rounds)


def is_favoured(use: Use, default: Built, rival: Built, candidate: Built) -> bool:
    """Whether the latest race shared its cores, which helps the one that uses fewer threads."""
    bench = _bench(use, default)
    return _contention.was_just_high and bench.threads_used(candidate) < bench.threads_used(rival)


def is_disturbed() -> bool:
    """Whether the races so far had to share their cores."""
    return _contention.is_high
