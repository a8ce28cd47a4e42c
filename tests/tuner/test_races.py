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

    def second_look(self, *costs):
        return races.second_look(lambda rounds: self.race(costs, rounds))

    def first_look(self, costs, ranks_losers=False):
        def heat(among, rounds):
            return self.race([1, *(costs[n] for n in among)], rounds)

        return races.first_look(heat, len(costs), ranks_losers)


@pytest.mark.parametrize("noise", [0.01, 0.05, 0.2])
def test_noise_does_not_win(noise):
    wins = sum(Machine(seed, noise).second_look(1, 1).wins for seed in range(400))
    assert wins <= 3


def test_a_real_gain_wins_and_is_measured():
    verdicts = [Machine(seed, 0.05).second_look(1, 0.85) for seed in range(100)]
    assert sum(verdict.wins for verdict in verdicts) >= 97
    assert np.median([verdict.ratio for verdict in verdicts]) == pytest.approx(0.85, rel=0.02)


def test_a_winner_must_also_beat_the_best_so_far():
    assert not any(Machine(seed, 0.03).second_look(1, 0.5, 0.6).wins for seed in range(100))


def test_slow_candidates_are_dropped_after_two_rounds():
    machine = Machine(0, 0.01)
    assert min(machine.first_look([5, 9])) > 1.5
    assert machine.samples == 2 * 3


def test_losers_can_be_ranked_among_themselves():
    costs = [3.3, 3, 6, 3.4]
    firsts = [np.argmin(Machine(seed, 0.03).first_look(costs, True)) for seed in range(100)]
    assert firsts.count(1) >= 97
