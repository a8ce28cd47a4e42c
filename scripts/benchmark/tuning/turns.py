"""Ratios of speed on a machine that drifts: many short rounds, each compared within itself."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from scripts.benchmark.process import Worker

TURN_SECONDS = 0.05
# Every contender here runs on TVM's thread pool, whose threads spin for 3 ms after a kernel.
SETTLE_SECONDS = 0.01
MIN_ROUNDS = 3
RESAMPLES = 2000


@dataclass(frozen=True)
class Ratio:
    """The median of the rounds' ratios, and a 95% interval for that median."""

    median: float
    low: float
    high: float
    rounds: int

    @classmethod
    def of(cls, numerators: Sequence[float], denominators: Sequence[float]) -> "Ratio":
        ratios = np.divide(numerators, denominators)
        resampled = np.random.default_rng(0).choice(ratios, (RESAMPLES, len(ratios)))
        low, high = np.percentile(np.median(resampled, axis=1), [2.5, 97.5])
        return cls(float(np.median(ratios)), float(low), float(high), len(ratios))

    def __str__(self) -> str:
        return f"{self.median:.3f}x ({self.low:.3f}-{self.high:.3f}, {self.rounds} rounds)"


def time_turn(step: Callable[[], object]) -> float:
    """The median step of one turn. That passes over a short step's cold first run."""
    seconds: list[float] = []
    while sum(seconds) < TURN_SECONDS:
        start = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def race(workers: Mapping[str, Worker], seconds: float) -> dict[str, list[float]]:
    """Each worker's time in each round. The order is shuffled: none always follows another."""
    times: dict[str, list[float]] = {name: [] for name in workers}
    rng = np.random.default_rng(0)
    deadline = time.perf_counter() + seconds
    while min(map(len, times.values())) < MIN_ROUNDS or time.perf_counter() < deadline:
        for name in rng.permutation(list(workers)):
            time.sleep(SETTLE_SECONDS)
            times[name].append(workers[name].call("time_turn"))
    return times
