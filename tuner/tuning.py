"""Tunes the kernels of a step within a budget, which each gets by its share of the step's time."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from jtvm.log import log
from jtvm.tuner.database import Database
from jtvm.tuner.records import Key
from jtvm.tuner.search import Search
from jtvm.tuner.subject import Subject
from jtvm.tuner.surrogate import Experience
from jtvm.tuner.tuners import braces
from jtvm.tuner.uses import Task
from jtvm.tuner.worker import Failure
from jtvm.tuner.workshop import Limits, OutOfTime, Workshop

# A kernel has its first turn when its share has earned this many seconds. That turn is a short one.
_FIRST_TURN = 0.25
# Plain loop nests seldom beat a template, so they get this much of their kernel's share.
_LOOP_NEST_SHARE = 0.02


@dataclass(frozen=True)
class Progress:
    """`gain` is the time of the step's kernels with their defaults over their time now."""

    elapsed: float
    tried: int
    failed: int
    gain: float


@dataclass(frozen=True)
class Outcome:
    """The seconds are those of one call. `tuned` is None if the default stays."""

    name: str
    calls: float
    default_seconds: float
    tuned_seconds: float
    tuned: str | None
    tried: int
    failed: int


class _Entry:
    """A kernel of the step, and how far its search has come."""

    def __init__(self, search: Search, tasks: Sequence[Task]) -> None:
        self.search = search
        self.calls = sum(task.calls for task in tasks)
        # The step ran with the stored winner, if there was one.
        self._default_share = sum(t.calls * t.seconds for t in tasks) / search.contest.ratio
        self.spent = 0.0
        self.is_done = self._is_open = self._has_relayed = self._knobs_are_done = False

    @property
    def claim(self) -> float:
        share = self._default_share * self.search.contest.ratio
        return (
            share * (_LOOP_NEST_SHARE if self._knobs_are_done else 1) / (self.spent + _FIRST_TURN)
        )

    def take_turn(self, workshop: Workshop) -> None:
        search, count = self.search, workshop.batch
        if not self._is_open:
            search.open(workshop)
            self._is_open, count = True, max(count // 2, 2)
        elif search.proposes_relay and not self._has_relayed:
            self._has_relayed = True
            search.step_named(workshop, count)
        if self._knobs_are_done:
            self.is_done = search.step_named(workshop, count) is None
        else:
            self._knobs_are_done = search.step_knobs(workshop, count) is None

    def outcome(self) -> Outcome:
        search, contest = self.search, self.search.contest
        seconds = contest.seconds or self._default_share / self.calls
        schedule, tuned = contest.best.schedule, None
        if schedule != search.subject.default.schedule:
            tuned = f"{schedule.template.name} {braces(dict(schedule.config))}"
        times = seconds, seconds * contest.measured_ratio
        return Outcome(search.subject.name, self.calls, *times, tuned, search.tried, search.failed)


class Tuning:
    """Every finished result is in the database at once, so it may be stopped at any time."""

    def __init__(
        self, tasks: Sequence[Task], database: Database, limits: Limits | None = None
    ) -> None:
        self._limits = limits
        subjects: dict[Key, Subject] = {}
        grouped: dict[Key, list[Task]] = {}
        # Calls of one kernel share a record, which must suit those that overwrite an operand.
        for task in sorted(tasks, key=lambda task: not task.use.aliases):
            subject = Subject(task.use)
            subjects.setdefault(subject.key, subject)
            grouped.setdefault(subject.key, []).append(task)
        families: dict[str, Experience] = {}
        self._entries = [
            _Entry(Search(subject, database, families), grouped[key])
            for key, subject in subjects.items()
        ]

    def run(self, budget: float, report: Callable[[Progress], object] = lambda _: None) -> None:
        """For `budget` seconds, or until nothing is left that could gain."""
        began, has_warned = time.monotonic(), False
        with Workshop(budget, self._limits) as workshop, contextlib.suppress(OutOfTime):
            while waiting := [entry for entry in self._entries if not entry.is_done]:
                workshop.start()
                entry = max(waiting, key=lambda entry: entry.claim)
                start = time.monotonic()
                try:
                    entry.take_turn(workshop)
                except Failure as failure:
                    entry.is_done = True
                    log("w", f"cannot tune {entry.search.subject.name}: its default {failure}")
                entry.spent += time.monotonic() - start
                report(self._progress(time.monotonic() - began))
                if not has_warned and (has_warned := workshop.is_disturbed()):
                    log("w", "other programs are using the cores: tuning will find fewer gains")
        report(self._progress(time.monotonic() - began))

    def outcomes(self) -> list[Outcome]:
        """The largest share of the step first."""
        outcomes = [entry.outcome() for entry in self._entries]
        return sorted(outcomes, key=lambda outcome: -outcome.calls * outcome.default_seconds)

    def _progress(self, elapsed: float) -> Progress:
        outcomes = self.outcomes()
        before = sum(outcome.calls * outcome.default_seconds for outcome in outcomes)
        after = sum(outcome.calls * outcome.tuned_seconds for outcome in outcomes)
        tried, failed = sum(o.tried for o in outcomes), sum(o.failed for o in outcomes)
        return Progress(elapsed, tried, failed, before / after if after else 1.0)
