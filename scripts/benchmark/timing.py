"""Timing in alternating rounds, so that a noisy spell of the machine falls on everyone."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from scripts.benchmark.process import Worker

# Thread pools spin for a while after their last task, and would slow the next in turn.
SETTLE_SECONDS = 0.2
MIN_STEPS_PER_ROUND = 2


@dataclass(frozen=True)
class Schedule:
    rounds: int
    round_seconds: float


@dataclass(frozen=True)
class Timing:
    """Seconds per step."""

    lower_quartile: float
    median: float
    upper_quartile: float
    steps: int

    @classmethod
    def of(cls, seconds: list[float]) -> "Timing":
        lower, median, upper = statistics.quantiles(seconds, n=4, method="inclusive")
        return cls(lower, median, upper, len(seconds))


def time_round(step: Callable[[], object], round_seconds: float) -> list[float]:
    """One turn, inside a worker: how long each of its steps took."""
    step()  # wakes the threads and refills the CPU's caches
    seconds: list[float] = []
    deadline = time.perf_counter() + round_seconds
    while len(seconds) < MIN_STEPS_PER_ROUND or time.perf_counter() < deadline:
        start = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - start)
    return seconds


def take_turns(workers: list[Worker], schedule: Schedule) -> list[Timing]:
    samples: list[list[float]] = [[] for _ in workers]
    for _ in range(schedule.rounds):
        for worker, seconds in zip(workers, samples, strict=True):
            time.sleep(SETTLE_SECONDS)
            seconds += worker.call("time_round", schedule.round_seconds)
    return [Timing.of(seconds) for seconds in samples]
