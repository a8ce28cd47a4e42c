"""Decides which configs of one search space to try next: all of a small one, else the promising."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from jtvm.schedules.search_space import SearchSpace
from jtvm.schedules.template import Config
from jtvm.tuner.surrogate import Experience, Point, Surrogate

# A space of so many different kernels is tried in full.
SMALL_SPACE = 32
_LARGEST_LISTED = 512
_CLIMBS = 10
_PARENTS = 3
_MUTANTS = 120
_SHORTLIST = 64
# In standard deviations: how much doubt attracts, and how unlikely a gain is before giving up.
_CURIOSITY = 1.0
_PATIENCE = 2.0
# A failure counts as this much slower than the default, which steers the search away from its like.
_FAILURE_RATIO = 3.0

_numbers = itertools.count()

# The values of the space's knobs, in the order of their names.
Values = tuple[int, ...]


class Guide:
    """`start` has a value for every knob. Knobs in `fixed` keep theirs."""

    def __init__(
        self, space: SearchSpace, start: Config, fixed: Config, experience: Experience
    ) -> None:
        self._space, self._start, self._experience = space, dict(start), experience
        self._knobs = sorted(space.candidates)
        self._choices = [
            [fixed[knob]] if knob in fixed else space.candidates[knob] for knob in self._knobs
        ]
        self._number = next(_numbers)
        self._random = random.Random(0)
        self._start_cycles = space.cycles(start)
        self._points: dict[Values, Point] = {}
        self._tried: set[Point] = set()
        self._ratios: dict[Values, float] = {}
        self._hints: list[Values] = []

    def tell(self, config: Config, ratio: float | None) -> None:
        """The config's time as a share of the default's, or None if it failed."""
        values = self._values(config)
        self._ratios[values] = ratio or _FAILURE_RATIO
        self._tried.add(self._point(values))
        self._experience.add(self._point(values), self._ratios[values])

    def hint(self, config: Config) -> None:
        """Try this config early, or the nearest that the space has."""
        self._hints.append(self._nearest(self._values(config)))

    def propose(self, count: int) -> list[Config]:
        """Configs that were never proposed or told. None are left when no gain is in sight."""
        if self.is_small:
            chosen = sorted(self._new(self._listed), key=lambda v: self._point(v).guess)[:count]
        else:
            chosen = self._new(self._hints)[: (count + 1) // 2]
            self._tried.update(map(self._point, chosen))
            chosen += self._most_promising(count - len(chosen))
        self._tried.update(map(self._point, chosen))
        return list(map(self._config, chosen))

    @cached_property
    def is_small(self) -> bool:
        return 0 < len(set(map(self._point, self._listed))) <= SMALL_SPACE

    @cached_property
    def _listed(self) -> list[Values]:
        """The whole space, unless it is too large."""
        is_listable = math.prod(map(len, self._choices)) <= _LARGEST_LISTED
        return list(itertools.product(*self._choices)) if is_listable else []

    def _values(self, config: Config) -> Values:
        return tuple(config.get(knob, self._start[knob]) for knob in self._knobs)

    def _nearest(self, values: Values) -> Values:
        return tuple(
            min(choices, key=lambda choice: abs(choice - value))
            for value, choices in zip(values, self._choices, strict=True)
        )

    def _config(self, values: Values) -> Config:
        return {**self._start, **dict(zip(self._knobs, values, strict=True))}

    def _point(self, values: Values) -> Point:
        """Configs that give the same code are one point."""
        if values not in self._points:
            config, space = self._config(values), self._space
            guess = math.log(space.cycles(config) / self._start_cycles)
            effective = self._values(space.effective(config))
            self._points[values] = Point(self._number, space.shape, effective, guess)
        return self._points[values]

    def _new(self, pool: Iterable[Values]) -> list[Values]:
        firsts: dict[Point, Values] = {}
        for values in pool:
            firsts.setdefault(self._point(values), values)
        return [values for point, values in firsts.items() if point not in self._tried]

    def _along(self, values: Values, knob: int) -> Iterator[Values]:
        return ((*values[:knob], choice, *values[knob + 1 :]) for choice in self._choices[knob])

    def _neighbours(self, parents: Iterable[Values]) -> list[Values]:
        knobs = range(len(self._knobs))
        return [child for parent in parents for n in knobs for child in self._along(parent, n)]

    def _mutant(self, values: Values) -> Values:
        return tuple(
            self._random.choice(choices) if self._random.random() < 0.3 else value
            for value, choices in zip(values, self._choices, strict=True)
        )

    @cached_property
    def _summits(self) -> list[Values]:
        """Local optima of the template's guess, from random starts."""
        summits = []
        for _ in range(_CLIMBS):
            values = tuple(map(self._random.choice, self._choices))
            for knob in 2 * self._random.sample(range(len(values)), len(values)):
                values = min([values, *self._along(values, knob)], key=self._guess)
            summits.append(values)
        return summits

    def _guess(self, values: Values) -> float:
        return self._point(values).guess

    def _ranked(self, pool: Iterable[Values], surrogate: Surrogate) -> list[Values]:
        """The untried ones that may beat the best so far, by how fast they may be."""
        if not (new := self._new(pool)):
            return []
        mean, deviation = surrogate.predict(list(map(self._point, new)))
        may_win = mean - _PATIENCE * deviation < math.log(min([1, *self._ratios.values()]))
        return [new[n] for n in np.argsort(mean - _CURIOSITY * deviation) if may_win[n]]

    def _most_promising(self, count: int) -> list[Values]:
        start = self._values(self._start)
        surrogate = self._experience.surrogate(self._point(start))
        if self._listed:
            ranked = self._ranked(self._listed, surrogate)
        else:
            parents = sorted(self._ratios, key=self._ratios.__getitem__)[:_PARENTS] or [start]
            mutants = [self._mutant(self._random.choice(parents)) for _ in range(_MUTANTS)]
            favourites = self._experience.favourites(self._point(start), _PARENTS)
            pool = [*self._neighbours(parents), *mutants, *self._summits]
            pool += [self._nearest(point.values) for point in favourites]
            ranked = self._ranked(pool, surrogate)
            children = self._neighbours(ranked[:_PARENTS])
            ranked = self._ranked([*ranked[:_SHORTLIST], *children], surrogate)
        return self._varied(ranked[:_SHORTLIST], count, surrogate)

    def _varied(self, shortlist: list[Values], count: int, surrogate: Surrogate) -> list[Values]:
        """The first pick is the safest. Each settles some doubt, so the next is of another kind."""
        if not shortlist:
            return []
        points = list(map(self._point, shortlist))
        mean, unknown = surrogate.predict(points)[0], surrogate.covariance(points)
        picks: list[Values] = []
        for _ in range(min(count, len(shortlist))):
            doubt = np.sqrt(np.maximum(unknown.diagonal(), 0))
            n = int(np.argmin(mean - _CURIOSITY * doubt if picks else mean))
            picks.append(shortlist[n])
            unknown = unknown - np.outer(unknown[n], unknown[n]) / unknown[n, n]
            mean[n] = math.inf
        return picks
