"""Measures candidates for one kernel against its default, and stores each winner at once."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Sequence

from jtvm.tuner import binaries, races
from jtvm.tuner.database import Database
from jtvm.tuner.keys import host_name, recipe_of
from jtvm.tuner.records import Record, Trial
from jtvm.tuner.rigs import Built
from jtvm.tuner.subject import Subject
from jtvm.tuner.uses import Choice
from jtvm.tuner.worker import Failure
from jtvm.tuner.workshop import Workshop

# A candidate whose check took this many times the default's time is not raced.
_HOPELESS = 12.0
_WORTH_SPARING = 0.02

# A time as a share of the default's, or why there is none.
Result = float | Failure


class Contest:
    """`best` took `measured_ratio` of the default's `seconds`, which are None until known.

    Later candidates are timed against the best so far, and all results are on the scale on which
    that has `ratio`. The two ratios differ by noise alone.
    """

    def __init__(self, subject: Subject, database: Database | None) -> None:
        self._subject, self._database = subject, database
        self.best, self.ratio = subject.default, 1.0
        self.seconds: float | None = None
        self._built: dict[Choice, Built] = {}
        if stored := self._stored():
            self.best, record = stored
            self.seconds = record.default_seconds
            self.ratio = record.tuned_seconds / record.default_seconds
        self.measured_ratio = self.ratio

    def _stored(self) -> tuple[Choice, Record] | None:
        key = self._subject.key
        record = self._database.records([key]).get(key) if self._database else None
        choice = self._subject.stored_choice(record) if record else None
        return (choice, record) if choice and record else None

    def open(self, workshop: Workshop) -> None:
        """A stored winner must hold its own again. Raises `Failure` if the default cannot run."""
        use, choices = self._subject.use, list(dict.fromkeys([self._subject.default, self.best]))
        default, *incumbent = workshop.build(use, choices)
        if isinstance(default, Failure):
            raise default
        self._built[default.choice] = default
        seconds = workshop.prepare(use, default)
        self.seconds = self.seconds or seconds
        if incumbent and not self._still_wins(workshop, incumbent[0]):
            self.best, self.ratio, self.measured_ratio = default.choice, 1.0, 1.0
            if self._database:
                self._database.remove(self._subject.key)

    def _still_wins(self, workshop: Workshop, incumbent: Built | Failure) -> bool:
        if isinstance(incumbent, Failure):
            return False
        try:
            workshop.check(self._subject.use, self._default, incumbent)
            verdict = self._duel(workshop, self._default, incumbent, races.BEATS_DEFAULT)
        except Failure:
            return False
        self._built[incumbent.choice] = incumbent
        self.seconds, self.ratio = verdict.rival_seconds, verdict.ratio
        self.measured_ratio = verdict.ratio
        return verdict.ratio < 1

    @property
    def _default(self) -> Built:
        return self._built[self._subject.default]

    def judge(
        self, workshop: Workshop, choices: Sequence[Choice], ranks_losers: bool = False
    ) -> list[Result]:
        """With `ranks_losers`, the best of them is timed well even if it is no match for ours."""
        results: dict[Choice, Result] = {}
        runners = []
        for choice, built in zip(choices, workshop.build(self._subject.use, choices), strict=True):
            result = built if isinstance(built, Failure) else self._screen(workshop, built)
            if result is not None:
                results[choice] = result
            elif isinstance(built, Built):
                runners.append(built)
        results |= self._first_look(workshop, runners, ranks_losers)
        ratios = {c: ratio for c, ratio in results.items() if not isinstance(ratio, Failure)}
        hopefuls = [built for built in runners if self._may_win(built.choice, ratios)]
        # A hopeful is noted only after its duels. If that never ends, it is tried again.
        self._note({c: r for c, r in results.items() if all(c != b.choice for b in hopefuls)})
        for built in sorted(hopefuls, key=lambda built: ratios[built.choice]):
            if self._may_win(built.choice, ratios):
                results[built.choice] = self._challenge(workshop, built)
            self._note({built.choice: results[built.choice]})
        return [results[choice] for choice in choices]

    def _may_win(self, choice: Choice, ratios: dict[Choice, float]) -> bool:
        is_new = choice.schedule not in (self.best.schedule, self._subject.default.schedule)
        return is_new and races.is_promising(ratios.get(choice, 1), self.ratio)

    def _screen(self, workshop: Workshop, built: Built) -> Result | None:
        """The result, if one run settles it."""
        use = self._subject.use
        try:
            seconds = workshop.check(use, self._default, built)
        except Failure as failure:
            return failure
        ratio = seconds / workshop.prepare(use, self._default)
        return ratio if ratio > _HOPELESS and seconds > _WORTH_SPARING else None

    def _first_look(
        self, workshop: Workshop, runners: Sequence[Built], ranks_losers: bool
    ) -> dict[Choice, Result]:
        def race(among: Sequence[int], rounds: int) -> list[list[float]]:
            field = [self._built[self.best], *(runners[n] for n in among)]
            return workshop.race(self._subject.use, self._default, field, rounds)

        try:
            ratios = races.first_look(race, len(runners), ranks_losers)
        except Failure as failure:
            if len(runners) == 1:
                return {runners[0].choice: failure}
            # Each alone, to find the culprit.
            alone = (self._first_look(workshop, [built], ranks_losers) for built in runners)
            return {choice: result for results in alone for choice, result in results.items()}
        return {b.choice: ratio * self.ratio for b, ratio in zip(runners, ratios, strict=True)}

    def _duel(
        self, workshop: Workshop, rival: Built, candidate: Built, bar: races.Bar
    ) -> races.Verdict:
        use, field = self._subject.use, [rival, candidate]
        verdict = races.duel(lambda rounds: workshop.race(use, self._default, field, rounds), bar)
        if verdict.wins and workshop.is_favoured(use, self._default, rival, candidate):
            return dataclasses.replace(verdict, wins=False)
        return verdict

    def _challenge(self, workshop: Workshop, built: Built) -> Result:
        """The candidate must beat the best so far, and then the default."""
        best, ratio = self._built[self.best], None
        try:
            if best != self._default:
                verdict = self._duel(workshop, best, built, races.BEATS_BEST)
                ratio = verdict.ratio * self.ratio
                if not verdict.wins:
                    return ratio
            verdict = self._duel(workshop, self._default, built, races.BEATS_DEFAULT)
        except Failure as failure:
            return failure
        ratio = ratio or verdict.ratio
        if verdict.wins:
            self._store(built, verdict)
            self._built = {self._subject.default: self._default, built.choice: built}
            self.best, self.ratio = built.choice, ratio
            self.seconds, self.measured_ratio = verdict.rival_seconds, verdict.ratio
        return ratio

    def _store(self, built: Built, verdict: races.Verdict) -> None:
        binaries.keep(built.choice.schedule, self._subject.use.gpu, built.binary)
        if self._database is None:
            return
        if stored := self._stored():
            choice, record = stored
            is_anothers = choice.schedule != self.best.schedule
            if is_anothers and record.tuned_seconds / record.default_seconds < verdict.ratio:
                return
        subject = self._subject
        record = Record(
            key=subject.key,
            tuned=recipe_of(built.choice.schedule),
            default_seconds=verdict.rival_seconds,
            tuned_seconds=verdict.rival_seconds * verdict.ratio,
            family=subject.family,
            shape=subject.space.shape,
            kernel_name=subject.name,
            target_name=subject.use.gpu.name if subject.use.gpu else host_name(),
            measured_at=time.time(),
        )
        self._database.put(record)

    def _note(self, results: dict[Choice, Result]) -> None:
        if self._database and results:
            self._database.add_trials(
                Trial(self._subject.key, recipe_of(choice.schedule), None, str(result))
                if isinstance(result, Failure)
                else Trial(self._subject.key, recipe_of(choice.schedule), result)
                for choice, result in results.items()
            )
