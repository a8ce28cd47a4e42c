"""The statistics, on a simulated machine whose speed drifts and jumps."""

import numpy as np
import pytest

from jtvm.tuner import races


class Machine:
    def __init__(self, seed, noise=0.08):
        self.rng, self.noise, self.speed, self.samples = np.random.default_rng(seed), noise, 1, 0

    def race(self, costs, rounds):
        times = np.empty((len(costs), rounds))
        for n in range(rounds):
            self.speed *= np.exp(self.rng.normal(0, 0.1))
            jumps = 1 + 2 * (self.rng.random(len(costs)) < 0.05)
            times[:, n] = self.speed * np.exp(self.rng.normal(0, self.noise, len(costs))) * jumps
        self.samples += times.size
        return (times * np.array(costs)[:, None]).tolist()

    def duel(self, *costs, bar=races.BEATS_DEFAULT):
        return races.duel(lambda rounds: self.race(costs, rounds), bar)

    def first_look(self, costs, ranks_losers=False):
        def heat(among, rounds):
            return self.race([1, *(costs[n] for n in among)], rounds)

        return races.first_look(heat, len(costs), ranks_losers)


@pytest.mark.parametrize("noise", [0.01, 0.05, 0.2])
def test_noise_does_not_win(noise):
    wins = sum(Machine(seed, noise).duel(1, 1).wins for seed in range(400))
    assert wins <= 3


def test_a_real_gain_wins_and_is_measured():
    verdicts = [Machine(seed, 0.05).duel(1, 0.85) for seed in range(100)]
    assert sum(verdict.wins for verdict in verdicts) >= 97
    assert np.median([verdict.ratio for verdict in verdicts]) == pytest.approx(0.85, rel=0.02)


def test_a_slower_candidate_does_not_replace_the_best():
    verdicts = (Machine(seed, 0.03).duel(1, 1.05, bar=races.BEATS_BEST) for seed in range(100))
    assert not any(verdict.wins for verdict in verdicts)


def test_a_candidate_that_wins_only_while_the_machine_is_busy_loses():
    def race(rounds):
        quiet = [n % 10 == 0 for n in range(rounds)]
        return [[1.0 if calm else 3.0 for calm in quiet], [1.9 if calm else 2.0 for calm in quiet]]

    verdict = races.duel(race, races.BEATS_DEFAULT)
    assert verdict.ratio < 0.7
    assert not verdict.wins


def test_slow_candidates_are_dropped_after_two_rounds():
    machine = Machine(0, 0.01)
    assert min(machine.first_look([5, 9])) > 1.5
    assert machine.samples == 2 * 3


def test_losers_can_be_ranked_among_themselves():
    costs = [3.3, 3, 6, 3.4]
    firsts = [np.argmin(Machine(seed, 0.03).first_look(costs, True)) for seed in range(100)]
    assert firsts.count(1) >= 97
