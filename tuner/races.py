"""Decides from interleaved samples whether a schedule is faster, on a machine whose speed drifts.

Only ratios within one round count, since the neighbours in a round met the same conditions.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

# Runs some rounds, and gives each runner's seconds in each. The candidate is the last runner.
Race = Callable[[int], list[list[float]]]

# The rounds of each stage of the first look, and the ratio beyond which there is no next stage.
_STAGES = ((2, 1.25), (3, 1.04), (4, 0.0))
_ROUNDS_OF_A_STAGE = 10
_MOST_STAGES = 4
# What must be gained on the default, and on the best so far. Less may be due to where code lies.
_BEATS_DEFAULT = 0.98
BEATS_BEST = 0.99
# In standard deviations of a sign test: chance passes the first once in 160 times.
_SURE = 2.5
_LIKELY = 1.2


@dataclass(frozen=True)
class Verdict:
    """The default's seconds, the candidate's as a share of them, and whether it has won."""

    default_seconds: float
    ratio: float
    wins: bool


def _ratios(candidate: Sequence[float], rival: Sequence[float]) -> list[float]:
    return [a / b for a, b in zip(candidate, rival, strict=True)]


def _is_below(ratios: Sequence[float], bound: float, deviations: float) -> bool:
    wins = sum(ratio < bound for ratio in ratios)
    return wins >= (len(ratios) + deviations * math.sqrt(len(ratios))) / 2


def first_look(race: Race) -> float:
    """The candidate's time over its one rival's. The slower it is, the sooner it is dropped."""
    ratios: list[float] = []
    for rounds, hopeless in _STAGES:
        rival, candidate = race(rounds)
        ratios += _ratios(candidate, rival)
        if statistics.median_low(ratios) > hopeless:
            break
    return statistics.median(ratios)


def second_look(race: Race) -> Verdict:
    """Fresh samples against the default, which runs first, and the best so far if that is another.

    The samples that made a candidate look good are not used again: they were chosen for their luck.
    """
    samples: list[list[float]] = []
    for _ in range(_MOST_STAGES):
        fresh = race(_ROUNDS_OF_A_STAGE)
        samples = [a + b for a, b in zip(samples, fresh, strict=True)] if samples else fresh
        to_default, to_best = (_ratios(samples[-1], samples[n]) for n in (0, -2))
        wins = _is_below(to_default, _BEATS_DEFAULT, _SURE)
        wins = wins and _is_below(to_best, BEATS_BEST, _LIKELY)
        ratio = statistics.median(to_default)
        if wins or ratio >= _BEATS_DEFAULT or statistics.median(to_best) >= BEATS_BEST:
            break
    return Verdict(statistics.median(samples[0]), ratio, wins)
