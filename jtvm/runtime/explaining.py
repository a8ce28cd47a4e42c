"""Says in words what the compiler and the tuner would make of a pending node."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator

from jtvm.backends.cpu.host import host_target
from jtvm.compiler.pipeline import make_plan
from jtvm.compiler.plan import Step
from jtvm.compiler.translate import owner_of
from jtvm.graph.liveness import lock
from jtvm.graph.node import Node
from jtvm.runtime.executable import operators_of, use_of
from jtvm.runtime.executor import request_for
from jtvm.runtime.profile import loops_text
from jtvm.runtime.work import work_of
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.template import Knobs, Schedule
from jtvm.tuner.selection import known_schedules
from jtvm.tuner.uses import Choice


def explain(node: Node) -> str:
    subject = f"{node.name or 'Var'} {node.dtype}{list(node.shape)}"
    with lock:
        if owner_of(node).buffer is not None:
            return f"{subject} is already computed, so no kernel is left to run for it."
        request = request_for(node)
        plan = make_plan(request)
        given = [node.args for node in request.pending]
        uses = [use_of(step, plan, given, request.gpu) for step in plan.steps]
        operators = [operators_of(step, request.pending) for step in plan.steps]
        choices = known_schedules(uses, request.plain)
    parts = [f"{subject} takes {len(uses)} kernel{'s' * (len(uses) != 1)}."]
    for n, (step, names, choice) in enumerate(zip(plan.steps, operators, choices, strict=True)):
        facts = "".join(f"\n  {name:9} {text}" for name, text in _facts(step, names, choice))
        parts.append(
            f"kernel {n + 1}{facts}\n{textwrap.indent(_code(choice.schedule, request.gpu), '  ')}"
        )
    return "\n\n".join(parts)


def _facts(step: Step, operators: list[str], choice: Choice) -> Iterator[tuple[str, str]]:
    sweep = step.sweep
    turns = sweep.turns if sweep else 1
    flops, read, written = work_of(step.kernel, turns)
    yield "fused", ", ".join(operators)
    yield "computes", ", ".join(step.kernel.primitives()) or "a copy"
    yield "loops", loops_text(step.kernel)
    if sweep:
        yield "sweep", f"{turns} blocks of {sweep.rows} rows, in turn with the kernels beside it"
    yield "work", f"{flops} FLOP, {read} bytes read, {written} written"
    yield "schedule", f"{choice.schedule.template.name} {_knobs(choice.schedule.config)}".strip()
    yield "origin", choice.origin
    if step.options:
        yield "options", _knobs(step.options)


def _knobs(knobs: Knobs) -> str:
    return " ".join(f"{knob}={value}" for knob, value in knobs)


def _code(schedule: Schedule, gpu: CudaTarget | None) -> str:
    if (call := schedule.template.library_key(schedule.kernel)) is not None:
        return f"{'library':9} {call}"
    phases = schedule.emit(gpu or host_target()).phases
    text = "\n".join(
        f"TIR of phase {n + 1} of {len(phases)}:\n{textwrap.indent(phase.body.script(), '  ')}"
        for n, phase in enumerate(phases)
    )
    # Nearly every integer has 64 bits, and saying so each time hides the loops.
    return re.sub(r"T\.int64\((-?\d+)\)", r"\1", text)
