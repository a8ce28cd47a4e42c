"""The tuner's workers: several that build side by side, and one that measures while they rest."""

from __future__ import annotations

import math
import queue
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar

from jtvm.backends.cpu.host import host_target
from jtvm.backends.side_by_side import side_by_side
from jtvm.tuner import bench, binaries
from jtvm.tuner.rigs import Built
from jtvm.tuner.uses import Choice, Use
from jtvm.tuner.worker import Failure, Timeout, Worker

R = TypeVar("R")

_MOST_PREPARED = 2048
# Each holds TVM, which takes 200 MiB.
_MOST_BUILDERS = 8


class OutOfTime(Exception):
    """The budget ended. That says nothing of the candidate that was being tried."""


@dataclass(frozen=True)
class Limits:
    """The seconds that a build may take, and a run: a fixed part and a multiple of the default."""

    build: float = 60
    run: float = 10
    times_default: float = 30


class Workshop:
    """A context manager. Leaving it stops the workers, whatever they are doing."""

    def __init__(self, seconds: float = math.inf, limits: Limits | None = None) -> None:
        self._deadline = time.monotonic() + seconds
        self._limits = limits or Limits()
        self.pace = bench.Pace()
        self._builders = [Worker() for _ in range(min(host_target().threads, _MOST_BUILDERS))]
        self._runner = Worker()
        self._seconds: dict[tuple[Use, Built], float] = {}
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for builder in self._builders:
            self._idle.put(builder)
        self._threads = ThreadPoolExecutor(len(self._builders))
        # Two for each builder, so that few wait for the slowest.
        self.batch = 2 * len(self._builders)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def start(self) -> None:
        """Wait until the workers are ready, so that no kernel is charged for their start."""
        self._runner.start()
        list(side_by_side(self._threads, self._warm_up, self._builders))

    def _warm_up(self, builder: Worker) -> None:
        self._call(builder, math.inf, binaries.warm_up)

    def close(self) -> None:
        for worker in (*self._builders, self._runner):
            worker.close()
        self._threads.shutdown(cancel_futures=True)

    def _call(self, worker: Worker, limit: float, function: Callable[..., R], *arguments: Any) -> R:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise OutOfTime
        try:
            return worker.call(min(limit, left), function, *arguments)
        except Timeout:
            if left < limit:
                raise OutOfTime from None
            raise

    def _measure(self, limit: float, function: Callable[..., R], use: Use, *arguments: Any) -> R:
        try:
            return self._call(self._runner, limit, function, use, *arguments)
        except Failure:
            # A kernel's fault leaves a GPU unusable for the rest of the process.
            if use.gpu:
                self._runner.restart()
            raise

    def build(self, use: Use, choices: Sequence[Choice]) -> list[Built | Failure]:
        """Candidates stay out of the kernel cache, where they would displace kernels in use."""
        self._runner.start()
        return list(side_by_side(self._threads, partial(self._build, use), choices))

    def _build(self, use: Use, choice: Choice) -> Built | Failure:
        if binary := binaries.find(choice.schedule, use.gpu):
            return Built(choice, binary)
        builder, limit = self._idle.get(), self._limits.build
        try:
            self._warm_up(builder)
            binary = self._call(builder, limit, binaries.build, choice.schedule, use.gpu)
            return Built(choice, binary)
        except Failure as failure:
            return failure
        finally:
            self._idle.put(builder)

    def prepare(self, use: Use, default: Built) -> float:
        """A first time of the default. It is the yardstick, and has no limit but the budget."""
        if (use, default) not in self._seconds:
            seconds = self._measure(math.inf, bench.prepare, use, default)
            self._seconds[use, default] = seconds
            if len(self._seconds) > _MOST_PREPARED:
                del self._seconds[next(iter(self._seconds))]
        return self._seconds[use, default]

    def _run_limit(self, use: Use, default: Built, runs: int) -> float:
        return self._limits.run + runs * self._limits.times_default * self.prepare(use, default)

    def check(self, use: Use, default: Built, candidate: Built) -> float:
        """The seconds of one run. Raises `Failure` unless it gives the default's result."""
        limit = self._run_limit(use, default, 1)
        fault, seconds = self._measure(limit, bench.check, use, default, candidate)
        if fault:
            self._runner.restart()
            raise Failure(fault)
        return seconds

    def race(
        self, use: Use, default: Built, runners: Sequence[Built], rounds: int
    ) -> list[list[float]]:
        calls = self.pace.warmup + rounds * max(self.pace.rerun, 1)
        limit = self._run_limit(use, default, len(runners) * calls)
        return self._measure(limit, bench.race, use, default, runners, rounds, self.pace)

    def is_favoured(self, use: Use, default: Built, rival: Built, candidate: Built) -> bool:
        return self._call(self._runner, math.inf, bench.is_favoured, use, default, rival, candidate)

    def is_disturbed(self) -> bool:
        return self._call(self._runner, math.inf, bench.is_disturbed)
