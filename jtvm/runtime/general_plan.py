"""A plan whose sizes are symbols, with its kernels loaded, and its instances for real sizes."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from operator import le
from typing import Any, NamedTuple, TypeVar

from jtvm.backends.cpu import kernel_cache
from jtvm.backends.cpu.loader import Loaded
from jtvm.compiler import memory
from jtvm.compiler.general.fitting import Pattern
from jtvm.compiler.general.rebuilding import rebuilt
from jtvm.compiler.general.skeleton import Numbers, Skeleton
from jtvm.compiler.pipeline import make_plan, steady_layouts
from jtvm.compiler.plan import BufferSpec, ChangingLiteral, Plan, PlanConstant, Request
from jtvm.graph.indexing import Check
from jtvm.ir import sizes
from jtvm.runtime.executable import Executable, operators_of, use_of
from jtvm.runtime.kernel_log import KernelLog
from jtvm.schedules.cpu.sized import general_schedule
from jtvm.schedules.cpu.templates import TEMPLATES
from jtvm.tuner.defaults import cpu_target_for
from jtvm.tuner.uses import Choice, Use

_ORIGIN = "the template's default for changing shapes"
# A workspace is reserved for the largest sizes, though only what is used is ever touched.
_LARGEST_WORKSPACE = 1 << 30
# Places that were found for larger temporaries serve, if those are at most so much larger.
_SLACK = 1.25
_MOST_ARENAS = 32

T = TypeVar("T")


class _Arena(NamedTuple):
    """The places of the temporaries, and the sizes of the different ones that they were for."""

    offsets: Mapping[int, int]
    nbytes: int
    sizes: list[int]


def _distinct(items: Sequence[T]) -> tuple[list[T], list[int]]:
    """The different items, and the position among them of each."""
    positions: dict[T, int] = {}
    numbers = [positions.setdefault(item, len(positions)) for item in items]
    return list(positions), numbers


def general_choice(use: Use) -> Choice:
    kernel = use.kernel
    template = next(template for template in TEMPLATES if template.takes(kernel))
    return Choice(*general_schedule(template, kernel, cpu_target_for(use)), _ORIGIN)


def load_general(choices: Sequence[Choice]) -> list[Loaded]:
    kernels = kernel_cache.load_kernels([choice.schedule for choice in choices])
    if any(kernel.binary.workspace_bytes > _LARGEST_WORKSPACE for kernel in kernels):
        raise sizes.UndecidedError("a kernel's workspace could be too large")
    return kernels


class GeneralPlan:
    """Its kernels have default schedules, of the templates that take sizes."""

    def __init__(self, skeleton: Skeleton, pattern: Pattern, example: Request) -> None:
        self.pattern = pattern
        request = rebuilt(skeleton, pattern.numbers, example)
        plan = make_plan(request)
        layouts = steady_layouts(request, plan)
        if layouts != request.layouts:
            plan = make_plan(dataclasses.replace(request, layouts=layouts))
        self.plan = plan
        self.operators = [operators_of(step, request.pending) for step in plan.steps]
        # Layers repeat, so an instance works out each different choice and buffer only once.
        uses, self._kernel_numbers = _distinct(
            [Use(s.kernel, turns=bool(s.sweep)) for s in plan.steps]
        )
        self._specs, self._spec_numbers = _distinct(plan.buffers)
        self._choices = list(map(general_choice, uses))
        self._temporary_specs = sorted({self._spec_numbers[n] for n in plan.temporaries})
        self._arenas: list[_Arena] = []
        choices = [self._choices[n] for n in self._kernel_numbers]
        self.kernels = load_general(choices)
        self.logs = [
            KernelLog(Use(step.kernel), choice.schedule, kernel.handle)
            for step, choice, kernel in zip(plan.steps, choices, self.kernels, strict=True)
        ]

    def instance(self, request: Request, numbers: Numbers) -> Instance | None:
        """The request must have the plan's skeleton. None if its numbers do not match."""
        evaluated = self.pattern.match(numbers)
        if evaluated is None:
            return None
        plan = self._plan_for(request, numbers, evaluated)
        layouts = [spec.layout for spec in plan.buffers[: len(request.leaves)]]
        return Instance(self, evaluated, plan, dataclasses.replace(request, layouts=layouts))

    def choices_for(self, evaluated: Callable[[Any], Any]) -> list[Choice]:
        choices = [
            Choice(choice.schedule, tuple(map(evaluated, choice.sizes)), choice.origin)
            for choice in self._choices
        ]
        return [choices[n] for n in self._kernel_numbers]

    def _plan_for(
        self, request: Request, numbers: Numbers, evaluated: Callable[[Any], Any]
    ) -> Plan:
        """All but the steps have integers in it."""
        plan = self.plan
        specs = [
            BufferSpec(x.dtype, evaluated(x.size), x.layout and x.layout.with_sizes(evaluated))
            for x in self._specs
        ]
        buffers = [specs[n] for n in self._spec_numbers]
        arguments = [
            PlanConstant(numbers.literals[a.value.position], a.is_float)
            if isinstance(a, PlanConstant) and isinstance(a.value, ChangingLiteral)
            else a
            for a in plan.arguments
        ]
        checks = []
        for check in plan.checks:
            op = request.pending[check.place].op
            assert isinstance(op, Check)
            checks.append(dataclasses.replace(check, op=op))
        temporaries, arena_bytes, _ = self._arena_for(specs)
        return dataclasses.replace(
            plan,
            buffers=buffers,
            arguments=arguments,
            checks=checks,
            temporaries=temporaries,
            arena_bytes=arena_bytes,
        )

    def _arena_for(self, specs: Sequence[BufferSpec]) -> _Arena:
        """Placing the temporaries takes long, so sizes that are a little smaller reuse places."""
        needed = [specs[n].size for n in self._temporary_specs]
        for arena in self._arenas:
            if all(map(le, needed, arena.sizes)) and sum(arena.sizes) <= _SLACK * sum(needed):
                return arena
        plan = self.plan
        places = memory.place_temporaries(
            plan.steps,
            [specs[n] for n in self._spec_numbers],
            lasting=set(range(len(plan.buffers))) - set(plan.temporaries),
            pinned={buffer for check in plan.checks for buffer in (check.lowest, check.highest)},
        )
        self._arenas = [_Arena(*places, needed), *self._arenas[: _MOST_ARENAS - 1]]
        return self._arenas[0]


class Instance(Executable):
    """A general plan for one graph's sizes. Making one runs no pass and compiles nothing."""

    def __init__(
        self, general: GeneralPlan, evaluated: Callable[[Any], Any], plan: Plan, request: Request
    ) -> None:
        self._general, self._value_of = general, evaluated
        super().__init__(plan, request)

    def _evaluated(self, size: Any) -> Any:
        return self._value_of(size)

    def _load_kernels(self, request: Request) -> Sequence[Loaded]:
        general = self._general
        self._arguments = [node.args for node in request.pending]
        self.operators, self._logs = general.operators, general.logs
        self.choices = general.choices_for(self._evaluated)
        return general.kernels

    @functools.cached_property
    def uses(self) -> list[Use]:  # type: ignore[override]
        """The kernels with this instance's sizes, which only observers ask for."""
        uses = (use_of(step, self.plan, self._arguments) for step in self.plan.steps)
        evaluated = self._evaluated
        return [
            dataclasses.replace(
                use, kernel=use.kernel.with_sizes(evaluated), turns=evaluated(use.turns)
            )
            for use in uses
        ]
