"""The search for one kernel: the knobs of its template, and the candidates of its named tuner."""

from __future__ import annotations

from collections.abc import Sequence

from jtvm.log import log
from jtvm.schedules.search_space import SearchSpace
from jtvm.schedules.template import Config
from jtvm.tuner.contest import Contest, Result
from jtvm.tuner.database import Database
from jtvm.tuner.defaults import RELAY_KNOB
from jtvm.tuner.guide import SMALL_SPACE, Guide
from jtvm.tuner.keys import recipe_of
from jtvm.tuner.records import Recipe
from jtvm.tuner.subject import Subject
from jtvm.tuner.surrogate import Experience, shape_distance
from jtvm.tuner.tuners import braces, most_confident
from jtvm.tuner.worker import Failure
from jtvm.tuner.workshop import Workshop

_NEAREST_RELATIVES = 3
# An earlier trial that beat the stored winner by this much has lost its record, and is run again.
_FORGOTTEN_WINNER = 0.95


class Search:
    """`families` is what searches learn from each other. Call `open` before any step."""

    def __init__(
        self, subject: Subject, database: Database | None, families: dict[str, Experience]
    ) -> None:
        self.subject, self._database, self._families = subject, database, families
        self.contest = Contest(subject, database)
        self.tried = self.failed = 0
        # Candidates of the template that were tried, by earlier searches too.
        self.knobs_tried = 0
        self._known: set[Recipe] = set()
        self._named_tried = 0

    def open(self, workshop: Workshop) -> None:
        subject, contest = self.subject, self.contest
        contest.open(workshop)
        start = dict(subject.generated.schedule.config)
        experience = self._families.setdefault(subject.family, Experience())
        self._guide = Guide(subject.space, start, subject.fixed, experience)
        named = most_confident(subject.use).candidates
        firsts = {knob: values[0] for knob, values in named.items()}
        self._named = Guide(SearchSpace(named), firsts, {}, Experience())
        self._named.hint(firsts)
        self.proposes_relay, self.has_few_named = RELAY_KNOB in named, self._named.is_small

        earlier: dict[Recipe, float | None] = {}
        for trial in self._database.trials(subject.key) if self._database else ():
            if trial.ratio is None or trial.ratio > contest.ratio * _FORGOTTEN_WINNER:
                earlier[trial.recipe] = trial.ratio
            elif self._is_of_template(trial.recipe):
                self._guide.hint(dict(trial.recipe.config))
        earlier[recipe_of(contest.best.schedule)] = contest.ratio
        earlier[subject.key.default] = 1.0
        self._known = set(earlier)
        for recipe, ratio in earlier.items():
            if self._is_of_template(recipe) and subject.recipe_choice(recipe, ""):
                self._guide.tell(dict(recipe.config), ratio)
                self.knobs_tried += recipe != subject.key.default
        self._guide.hint(start)
        self._other_algorithm = subject.other_algorithm

    def _is_of_template(self, recipe: Recipe) -> bool:
        template = self.subject.generated.schedule.template
        return (recipe.template, recipe.version) == (template.name, template.version)

    def _take_hints(self) -> None:
        """Winners of the nearest shapes. Those found meanwhile, by any process, count too."""
        subject, shape = self.subject, self.subject.space.shape
        if self._database is None:
            return
        relatives = [
            record
            for record in self._database.relatives(subject.family, subject.key.target)
            if record.key != subject.key
            and self._is_of_template(record.tuned)
            and len(record.shape) == len(shape)
        ]
        relatives.sort(key=lambda record: shape_distance(record.shape, shape))
        for record in relatives[:_NEAREST_RELATIVES]:
            self._guide.hint(dict(record.tuned.config))

    def step_knobs(self, workshop: Workshop, count: int) -> list[tuple[Config, Result]] | None:
        """Try some configs of the template. None if there are no more."""
        self._take_hints()
        if self._other_algorithm and self.knobs_tried:
            other, self._other_algorithm = self._other_algorithm, None
            return self._try(workshop, None, [other], repeats=False)
        if not (configs := self._guide.propose(count)):
            return None
        self.knobs_tried += len(configs)
        return self._try(workshop, self._guide, configs, repeats=False)

    def step_named(
        self, workshop: Workshop, count: int, repeats: bool = False
    ) -> list[tuple[Config, Result]] | None:
        """Try some of the named tuner's candidates. With `repeats`, even those timed before."""
        count = min(count, SMALL_SPACE - self._named_tried)
        configs = self._named.propose(count) if count else []
        if not any(configs):
            return None
        self._named_tried += len(configs)
        return self._try(workshop, self._named, configs, repeats)

    def _try(
        self, workshop: Workshop, guide: Guide | None, configs: Sequence[Config], repeats: bool
    ) -> list[tuple[Config, Result]]:
        choices = {
            choice: config
            for config in configs
            if (choice := self.subject.choice(config))
            and (repeats or recipe_of(choice.schedule) not in self._known)
        }
        results = self.contest.judge(workshop, list(choices), ranks_losers=repeats)
        for (choice, config), result in zip(choices.items(), results, strict=True):
            self._known.add(recipe_of(choice.schedule))
            self.tried += 1
            if isinstance(result, Failure):
                self.failed += 1
                message = f"Candidate {braces(config)} of {self.subject.name} failed: {result}"
                log("i", message, verbosity=10, channel="jit_searcher.cc")
            if guide:
                guide.tell(config, None if isinstance(result, Failure) else result)
        return list(zip(choices.values(), results, strict=True))
