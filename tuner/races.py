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
# The same for a rival, which comes first, and the candidates with these numbers.
Heat = Callable[[Sequence[int], int], list[list[float]]]

# The rounds of each stage of the first look, and how far behind a candidate may be to take part.
_STAGES = ((2, math.inf), (3, 1.25), (4, 1.05))
# More stages for telling apart candidates that are all close.
_TIE_BREAKS = ((8, 1.2), (16, 1.08))
_ROUNDS_OF_A_STAGE = 10
_MOST_STAGES = 4
# What must be gained on the default, and on the best so far. Less may be due to where code lies.
_BEATS_DEFAULT = 0.98
_BEATS_BEST = 0.99
# In standard deviations of a sign test: chance passes the first once in 700 times.
_SURE = 3.0
_LIKELY = 1.2


@dataclass(frozen=True)
class Verdict:
    """The default's seconds, the candidate's as a share of them and of the best's so far."""

    default_seconds: float
    ratio: float
    to_best: float
    wins: bool


def _ratios(candidate: Sequence[float], rival: Sequence[float]) -> list[float]:
    return [a / b for a, b in zip(candidate, rival, strict=True)]


def _is_below(ratios: Sequence[float], bound: float, deviations: float) -> bool:
    wins = sum(ratio < bound for ratio in ratios)
    return wins >= (len(ratios) + deviations * math.sqrt(len(ratios))) / 2


def first_look(heat: Heat, count: int, ranks_losers: bool = False) -> list[float]:
    """Each candidate's time over the rival's. The further behind it is, the sooner it is dropped.

    With `ranks_losers` that is behind the other candidates alone, however fast the rival is.
    """
    ratios: list[list[float]] = [[] for _ in range(count)]
    left = list(range(count))
    for rounds, slack in (*_STAGES, *(_TIE_BREAKS if ranks_losers and count > 1 else ())):
        if slack < math.inf:
            standing = {n: statistics.median_low(ratios[n]) for n in left}
            leader = min([*standing.values(), math.inf if ranks_losers else 1])
            left = [n for n in left if standing[n] <= leader * slack]
        if not left:
            break
        rival, *candidates = heat(left, rounds)
        for n, samples in zip(left, candidates, strict=True):
            ratios[n] += _ratios(samples, rival)
    return list(map(statistics.median, ratios))


def is_promising(ratio: float, best_ratio: float) -> bool:
    """Whether a first look earns a second. Both are shares of the default's time."""
    return ratio < min(_BEATS_DEFAULT, best_ratio * _BEATS_BEST)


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
        wins = wins and _is_below(to_best, _BEATS_BEST, _LIKELY)
        ratio = statistics.median(to_default)
        if wins or ratio >= _BEATS_DEFAULT or statistics.median(to_best) >= _BEATS_BEST:
            break
    return Verdict(statistics.median(samples[0]), ratio, statistics.median(to_best), wins)
