"""Counts the programs that met each operator, template, pass and setting."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jtvm.compiler.passes import Passes
from jtvm.compiler.pipeline import make_plan
from jtvm.compiler.plan import Plan, Request
from jtvm.runtime import executor
from jtvm.runtime.executable import Executable
from jtvm.runtime.general_plan import Instance
from scripts.fuzz.catalog import ENTRIES
from scripts.fuzz.machines import replace
from scripts.fuzz.program import Program

# A topic, and a name within it.
Item = tuple[str, str]

_TEMPLATES = {
    "cpu": "contraction winograd elementwise windows stencil transpose sort scan rows loop_nest "
    "relay",
    "cuda": "cuda_map cuda_reduction cuda_sort cuda_scan cuda_transpose cuda_contraction "
    "cuda_scatter cuda_relay",
}
_IDLE_PASSES = {"cpu": ["atomic_tuner"], "cuda": ["atomic_tuner", "sweeps"]}


def items_of(program: Program) -> set[Item]:
    machine = program.machine
    kinds = {
        "jit": program.is_jitted,
        "changing shapes": len(set(program.sizes)) > 1,
        "NaN and infinities": "'wild'" in program.text(),
        "random schedules": machine.schedule_seed is not None,
        "lowered thresholds": machine.thinks_large,
        "no AVX-512": machine.hides_avx512,
        f"{machine.threads} threads": True,
    }
    return {
        *(("operators", op) for op in program.ops),
        *(("dtypes", result.dtype) for each in program.statements for result in each.results),
        *(("settings", kind) for kind, holds in kinds.items() if holds),
        *(("settings", name) for name, _ in machine.flags),
    }


def _outline(plan: Plan) -> object:
    return [step.kernel for step in plan.steps], plan.in_place, plan.arena_bytes


def watch(program: Program) -> set[Item]:
    """Fills the set while the program runs. It asks of one pass whether a plan owes it anything."""
    met: set[Item] = set()
    name, construct = Passes._fields[program.seed % len(Passes._fields)], Executable.__init__

    def planned(request: Request) -> Plan:
        plan = make_plan(request)
        if any(step.sweep for step in plan.steps):
            met.add(("passes", "sweeps"))
        if ("passes", name) not in met:
            without = dataclasses.replace(request, passes=request.passes._replace(**{name: False}))
            met.update([("passes", name)] * (_outline(make_plan(without)) != _outline(plan)))
        return plan

    def constructed(self: Executable, *arguments: Any) -> None:
        construct(self, *arguments)
        met.update(("templates", schedule.template.name) for schedule in self.schedules)
        met.update([("settings", "symbolic sizes")] * isinstance(self, Instance))

    replace(executor, "make_plan", planned)
    replace(Executable, "__init__", constructed)
    return met


def _listed(counts: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts)


def report(counts: Counter[Item], device: str) -> Iterator[str]:
    wanted: dict[str, Sequence[str]] = {
        "operators": [entry.name for entry in ENTRIES],
        "templates": _TEMPLATES[device].split(),
        "passes": [name for name in Passes._fields if name not in _IDLE_PASSES[device]],
        "dtypes": [],
        "settings": [],
    }
    for topic, names in wanted.items():
        met = {name: count for (each, name), count in counts.items() if each == topic}
        yield f"{topic}: {_listed(sorted(met.items()))}"
        if missed := sorted(set(names) - met.keys()):
            yield f"{topic} never met: {', '.join(missed)}"
