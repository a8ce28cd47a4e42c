"""Which groups must run before which: the answer is exact, and a long chain keeps it cheaply."""

import random
import sys
import tracemalloc

import numpy as np
import pytest

from jtvm.compiler import number_sets
from jtvm.compiler.fusion import Group


@pytest.mark.parametrize("leaf_bits", [1, 4, 64])
def test_ancestors_are_the_transitive_closure(monkeypatch, leaf_bits):
    monkeypatch.setattr(number_sets, "_LEAF_BITS", leaf_bits)
    rng, count = random.Random(leaf_bits), 90
    groups = [Group(number, None, {}) for number in rng.sample(range(300), count)]
    reaches = np.zeros((count, count), bool)
    # In any order, since a stage may join a group that already has followers.
    for later in rng.choices(range(1, count), k=count):
        earlier = rng.choices(range(later), k=2)
        groups[later].must_follow(groups[n] for n in earlier)
        reaches[later, earlier] = True
    for n in range(count):
        reaches |= reaches[:, [n]] & reaches[[n]]
    assert [[a.descends_from(b) for b in groups] for a in groups] == reaches.tolist()


def cost_of_chains(length):
    """The bytes and calls for two chains side by side, and a third that reads both."""
    groups = [Group(number, None, {}) for number in range(3 * length)]
    calls = iter(range(sys.maxsize))
    tracemalloc.start()
    sys.setprofile(lambda *_: next(calls))
    try:
        for n in range(3, len(groups)):
            groups[n].must_follow(groups[n - 3 : n] if n % 3 == 2 else [groups[n - 3]])
        return tracemalloc.get_traced_memory()[0], next(calls)
    finally:
        sys.setprofile(None)
        tracemalloc.stop()


def test_long_chains_take_nearly_linear_memory_and_work(monkeypatch):
    monkeypatch.setattr(number_sets, "_LEAF_BITS", 2)
    few, many = np.array(cost_of_chains(60)), np.array(cost_of_chains(480))
    assert (many < 16 * few).all()
