"""Decides from interleaved samples whether a schedule is faster, on a machine whose speed drifts.

Only ratios within one round count, since the neighbours in a round met the same conditions.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

# Runs some rounds, and gives the seconds of a rival and of the candidate in each.
Race = Callable[[int], list[list[float]]]
# The same for a rival, which comes first, and the candidates with these numbers.
Heat = Callable[[Sequence[int], int], list[list[float]]]

# The rounds of each stage of the first look, and how far behind a candidate may be to take part.
_STAGES = ((2, math.inf), (3, 1.25), (4, 1.05))
# More stages for telling apart candidates that are all close.
_TIE_BREAKS = ((8, 1.2), (16, 1.08))
_STAGES_OF_A_DUEL = (4, 6, 10, 10, 10)
# A candidate that takes less than this share of its rival's time in every round needs few rounds.
_OBVIOUS = 0.6


class Bar(NamedTuple):
    """The share of the rival's time to stay below, and how surely: a sign test's deviations."""

    ratio: float
    deviations: float


# A smaller gain may be due to where the code lies. Chance passes the first under once in 100 times.
BEATS_DEFAULT = Bar(0.98, 3.0)
BEATS_BEST = Bar(0.99, 1.5)


@dataclass(frozen=True)
class Verdict:
    """The rival's seconds, the candidate's as a share of them, and whether it has won."""

    rival_seconds: float
    ratio: float
    wins: bool


def _ratios(candidate: Sequence[float], rival: Sequence[float]) -> list[float]:
    return [a / b for a, b in zip(candidate, rival, strict=True)]


def first_look(heat: Heat, count: int, ranks_losers: bool = False) -> list[float]:
    """Each candidate's time over the rival's. The further behind it is, the sooner it is dropped.

    With `ranks_losers` that is behind the other candidates alone, however fast the rival is.
    """
    ratios: list[list[float]] = [[] for _ in range(count)]
    left = list(range(count))
    if not left:
        return []
    for rounds, slack in (*_STAGES, *(_TIE_BREAKS if ranks_losers and count > 1 else ())):
        if slack < math.inf:
            standing = {n: statistics.median_low(ratios[n]) for n in left}
            leader = min([*standing.values(), math.inf if ranks_losers else 1])
            left = [n for n in left if standing[n] <= leader * slack]
            if not left or (len(left) == 1 and max(ratios[left[0]]) < _OBVIOUS):
                break
        rival, *candidates = heat(left, rounds)
        for n, samples in zip(left, candidates, strict=True):
            ratios[n] += _ratios(samples, rival)
    return list(map(statistics.median, ratios))


def is_promising(ratio: float, best_ratio: float) -> bool:
    """Whether a first look earns a second. Both are shares of the default's time."""
    return ratio < min(BEATS_DEFAULT.ratio, best_ratio * BEATS_BEST.ratio)


def duel(race: Race, bar: Bar) -> Verdict:
    """On fresh samples: those that made the candidate look good were chosen for their luck."""
    rival: list[float] = []
    candidate: list[float] = []
    for rounds in _STAGES_OF_A_DUEL:
        more = race(rounds)
        rival, candidate = rival + more[0], candidate + more[1]
        ratios = _ratios(candidate, rival)
        count, ratio = len(ratios), statistics.median(ratios)
        below = sum(each < bar.ratio for each in ratios)
        is_sure = count >= 10 and below >= (count + bar.deviations * math.sqrt(count)) / 2
        # On a busy machine fewer threads look better. The best rounds are the least disturbed.
        wins = (is_sure or max(ratios) < _OBVIOUS) and sorted(candidate)[1] < sorted(rival)[1]
        if wins or (count >= 10 and ratio >= bar.ratio):
            break
    return Verdict(statistics.median(rival), ratio, wins)
