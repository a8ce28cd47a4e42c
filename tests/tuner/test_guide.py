"""The choice of candidates, on made-up spaces whose best config is known."""

import itertools
import math

import pytest

from jtvm.schedules.search_space import SearchSpace
from jtvm.tuner.guide import Guide
from jtvm.tuner.surrogate import Experience

KNOBS = dict.fromkeys("abcde", (1, 2, 3, 4, 6, 8, 12, 16))
START = dict.fromkeys(KNOBS, 1)
BEST = {"a": 6, "b": 2, "c": 12, "d": 4, "e": 3}


def bowl(config, centre):
    return 1 + 0.08 * sum(math.log2(config[knob] / centre[knob]) ** 2 for knob in centre)


class Misjudged(SearchSpace):
    """Its guess is right about three knobs of the five."""

    def __init__(self, shape=(64, 64)):
        super().__init__(KNOBS)
        self.shape = shape

    def cycles(self, config):
        return bowl(config, BEST | {"a": 2, "d": 12})


def search(guide, count):
    """The best time among `count` candidates, where 1 is the best of all."""
    guide.tell(START, 1)
    times = []
    while len(times) < count and (configs := guide.propose(4)):
        for config in configs:
            times.append(bowl(config, BEST))
            guide.tell(config, times[-1] / bowl(START, BEST))
    return min(times)


def test_a_small_space_is_tried_in_full_however_bad_it_is():
    knobs = {"a": (1, 2, 3), "b": (0, 1, 2, 4)}
    guide, tried = Guide(SearchSpace(knobs), {"a": 1, "b": 0}, {}, Experience()), []
    while configs := guide.propose(5):
        for config in configs:
            tried.append((config["a"], config["b"]))
            guide.tell(config, 50)
    assert sorted(tried) == list(itertools.product(*knobs.values()))


def test_configs_that_give_the_same_code_are_tried_once():
    class Clamped(SearchSpace):
        def effective(self, config):
            return {"a": min(config["a"], 3)}

    guide = Guide(Clamped({"a": range(1, 100)}), {"a": 1}, {}, Experience())
    assert [config["a"] for config in guide.propose(50)] == [1, 2, 3]


def test_a_large_space_is_searched_past_a_wrong_guess():
    assert bowl(BEST | {"a": 2, "d": 12}, BEST) > 1.4
    assert search(Guide(Misjudged(), START, {}, Experience()), 60) < 1.04


def test_a_kernel_learns_from_its_relatives():
    experience = Experience()
    search(Guide(Misjudged(), START, {}, experience), 60)
    assert search(Guide(Misjudged((96, 64)), START, {}, experience), 4) < 1.1
    assert search(Guide(Misjudged((96, 64)), START, {}, Experience()), 4) > 1.1


def test_hints_come_first_as_the_nearest_config_of_the_space():
    guide = Guide(Misjudged(), START, {}, Experience())
    guide.hint(BEST | {"c": 100})
    assert guide.propose(4)[0] == BEST | {"c": 16}


@pytest.mark.parametrize("value", [2, 5])
def test_a_fixed_knob_keeps_its_value(value):
    guide = Guide(Misjudged(), START | {"b": value}, {"b": value}, Experience())
    guide.hint(BEST | {"b": 16})
    assert {config["b"] for _ in range(3) for config in guide.propose(4)} == {value}
