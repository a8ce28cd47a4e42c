"""A program that searches at every new shape keeps only so much of it."""

import weakref
from types import SimpleNamespace
from unittest import mock

from jtvm.tuner import first_use, selection, surrogate, workshop


class Thing:
    """Stands for a kernel or a config, and shows when it is let go."""


def survivors(meet):
    references = []
    for _ in range(10):
        meet(thing := Thing())
        references.append(weakref.ref(thing))
    del thing
    return [n for n, reference in enumerate(references) if reference()]


def test_only_the_latest_searches_are_kept(monkeypatch, database):
    monkeypatch.setattr(first_use, "search_now", lambda *_: None)
    with mock.patch.multiple(selection, _MOST_SEARCHED=3, _searched={}):
        kept = survivors(lambda use: selection._search(SimpleNamespace(use=use, default=None)))
    assert kept == [7, 8, 9]


def test_only_the_latest_timings_are_kept(monkeypatch):
    monkeypatch.setattr(surrogate, "_MOST_REMEMBERED", 3)
    experience = surrogate.Experience()
    assert survivors(lambda point: experience.add(point, 0.5)) == [7, 8, 9]


def test_only_the_latest_yardsticks_are_kept(monkeypatch):
    monkeypatch.setattr(workshop, "_MOST_PREPARED", 3)
    monkeypatch.setattr(workshop, "Worker", mock.Mock)
    monkeypatch.setattr(workshop.Workshop, "_measure", lambda *_: 1.0)
    with workshop.Workshop() as shop:
        assert survivors(lambda use: shop.prepare(use, None)) == [7, 8, 9]
