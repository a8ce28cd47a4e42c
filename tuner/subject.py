"""A kernel as the database and a search know it: its default, its key, and its search space."""

from __future__ import annotations

from functools import cached_property

from jtvm.schedules.cpu.winograd.template import WINOGRAD, WINOGRAD_KNOB
from jtvm.schedules.search_space import SearchSpace
from jtvm.schedules.template import Config, Schedule
from jtvm.tuner import defaults
from jtvm.tuner.keys import digest, gpu_key, host_key, recipe_of
from jtvm.tuner.records import Key, Recipe, Record
from jtvm.tuner.uses import Choice, Use


class Subject:
    def __init__(self, use: Use) -> None:
        self.use = use
        self.default = defaults.default_for(use)

    @cached_property
    def fixed(self) -> dict[str, int]:
        return defaults.fixed_knobs(self.use, self.default)

    @cached_property
    def key(self) -> Key:
        kernel = digest([self.use.kernel.to_json(), sorted(self.fixed.items())])
        machine = gpu_key(self.use.gpu) if self.use.gpu else host_key()
        return Key(kernel, machine, recipe_of(self.default.schedule))

    @cached_property
    def generated(self) -> Choice:
        """The default without relay, whose template's knobs a search turns."""
        return self.choice({}) or self.default

    @cached_property
    def other_algorithm(self) -> Config | None:
        """The knob for Winograd's algorithm where the default sums directly, and the reverse."""
        knobs = {WINOGRAD_KNOB: 0 if self.generated.schedule.template is WINOGRAD else 4}
        return knobs if self.choice(knobs) else None

    @cached_property
    def space(self) -> SearchSpace:
        schedule = self.generated.schedule
        return schedule.template.search_space(schedule.kernel, defaults.target_for(self.use))

    @cached_property
    def family(self) -> str:
        template, space = self.generated.schedule.template, self.space
        kind = [template.name, template.version, space.family]
        return digest([*kind, sorted(space.candidates), len(space.shape)])

    @cached_property
    def name(self) -> str:
        """With its real sizes, which the compiled form may have as arguments."""
        template = self.generated.schedule.template
        return str(Schedule(template, self.use.kernel, ())).removesuffix(" {}")

    def choice(self, knobs: Config, origin: str = "a search in this process") -> Choice | None:
        return defaults.alternative(self.use, self.default, knobs, origin)

    def recipe_choice(self, recipe: Recipe, origin: str) -> Choice | None:
        """None if the recipe no longer gives exactly the schedule that was measured."""
        choice = self.choice({WINOGRAD_KNOB: 0, **dict(recipe.config)}, origin)
        return choice if choice and recipe_of(choice.schedule) == recipe else None

    def stored_choice(self, record: Record) -> Choice | None:
        gain = record.default_seconds / record.tuned_seconds
        return self.recipe_choice(record.tuned, f"the schedule database ({gain:.2f}x the default)")
