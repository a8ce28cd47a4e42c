"""A plan with its kernels loaded, ready to run on any graph of its structure."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from jtvm.backends.buffer import Buffer
from jtvm.backends.calls import ZERO_SLOT, LoadedKernel, Word
from jtvm.backends.cpu.launch import CallSequence
from jtvm.backends.cpu.pool import Pool, host_memory
from jtvm.backends.cpu.sweep import ROW_SLOT, SLICE_SLOT
from jtvm.compiler.plan import (
    Argument,
    NodeArgument,
    Plan,
    PlanConstant,
    Request,
    SliceArgument,
    Step,
)
from jtvm.graph.lines import line_of, marks_of
from jtvm.graph.node import Node, Op
from jtvm.interrupts import uninterrupted
from jtvm.ir.dtypes import ITEMSIZE
from jtvm.log import is_verbose
from jtvm.runtime import stopping
from jtvm.runtime.calls import calls_for, word
from jtvm.runtime.engines import Calls, engine_for
from jtvm.runtime.kernel_log import KernelLog
from jtvm.runtime.observing import Run, observers
from jtvm.runtime.recorder import Action, current_recorder, recorders
from jtvm.runtime.timing import Region, Stopwatch
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.tuner.selection import choose_schedules
from jtvm.tuner.uses import Choice, Use

if TYPE_CHECKING:
    from jtvm.backends.cuda.gpu import Gpu

_ARENA_SLOT = 1

# Runs a plan's steps from the first number up to the second.
Steps = Callable[[int, int], None]

_address_of = attrgetter("address")
_buffer_of = attrgetter("buffer")
_SLICE_WORDS = {SliceArgument.SLICE: Word(SLICE_SLOT), SliceArgument.FIRST_ROW: Word(ROW_SLOT)}


def _bits(constant: PlanConstant | SliceArgument) -> int:
    if isinstance(constant, SliceArgument):
        return 0
    if constant.is_float:
        return int(np.float64(constant.value).view("int64"))
    return (int(constant.value) + 2**63) % 2**64 - 2**63


def use_of(
    step: Step, plan: Plan, given: Sequence[Sequence[Any]], gpu: CudaTarget | None = None
) -> Use:
    """`given` has the arguments of each pending node. A sweep is at its first block."""
    arguments = [
        PlanConstant(given[a.place][a.position], a.is_float) if isinstance(a, NodeArgument) else a
        for a in (plan.arguments[n] for n in step.arguments)
    ]
    aliases = [
        (operand, step.buffers.index(plan.in_place[buffer]))
        for operand, buffer in enumerate(step.buffers)
        if plan.in_place.get(buffer) in step.buffers
    ]
    turns = step.sweep.turns if step.sweep else 0
    return Use(step.kernel, step.options, tuple(aliases), tuple(map(_bits, arguments)), turns, gpu)


def operators_of(step: Step, pending: Sequence[Node]) -> list[str]:
    """The names of the user's operators that the step computes, in their order."""
    return [operator_name(op) for place in sorted(step.places) if (op := pending[place].op)]


def operator_name(op: Op) -> str:
    return re.sub(r"^(unary|binary|ternary)\.", "", op.label)


class Executable:
    """The calls' table holds zero, the arena, the leaves, the new buffers and the arguments."""

    def __init__(self, plan: Plan, request: Request, gpu: Gpu | None = None) -> None:
        self.plan, self.gpu, self._engine = plan, gpu, engine_for(gpu)
        self._arena = self._engine.arena
        self.layouts = request.layouts
        self.is_plain = request.plain
        self.skipped = sorted(request.held - set(plan.results))
        kernels = self._load_kernels(request)
        self.schedules = [choice.schedule for choice in self.choices]
        self._bind(request, kernels)
        # A guess at how long the host takes for it, and how many steps Ctrl-C may cut short.
        self.cycles = self._stoppable_steps = 0
        if isinstance(self.calls, CallSequence):
            self.cycles = sum(self.calls.cycles)
            if self.cycles > stopping.LONG_CYCLES:
                self.plan = stopping.with_late_overwrites(plan, self.calls.cycles)
                self._stoppable_steps = stopping.steps_before_overwriting(self.plan)
                self._bind(request, kernels)
        self.runs = 0
        # Only for a plan with general kernels: who counts its runs, and whether it has run so
        # often that its sizes deserve kernels of their own.
        self.on_run: Callable[[Executable], None] | None = None
        self.is_outgrown = False
        self._has_run = self._is_committed = False
        self._scratch_offset = plan.arena_bytes + self.calls.workspace_bytes
        self.work_space_bytes = self._scratch_offset + self.calls.scratch_bytes
        self.temporary_sizes = [
            plan.buffers[n].size * ITEMSIZE[plan.buffers[n].dtype] for n in plan.temporaries
        ]

    def _bind(self, request: Request, kernels: Sequence[LoadedKernel]) -> None:
        """Give each buffer and argument its slot of the table, and make the calls that read it."""
        plan, leaf_count, pending = self.plan, len(request.leaves), request.pending
        fresh = sorted(set(plan.results.values()) - set(range(leaf_count)) - set(plan.in_place))
        self.fresh = [
            (spec.size, spec.dtype, spec.layout) for spec in (plan.buffers[n] for n in fresh)
        ]
        held = {buffer: n for n, buffer in enumerate([*range(leaf_count), *fresh])}
        held |= {new: held[old] for new, old in plan.in_place.items()}
        self._results = [(place, held[buffer]) for place, buffer in plan.results.items()]
        self._held = held
        self.overwritten = frozenset(plan.in_place.values())

        # Another graph of this structure may lack an argument that nothing reads: on an axis of
        # one element, `x[0]` and `x[:]` can be the same operator.
        read = {n: plan.arguments[n] for step in plan.steps for n in step.arguments}
        given = [argument for argument in read.values() if isinstance(argument, NodeArgument)]
        self._given = [(argument.place, argument.position) for argument in given]
        first_given = _ARENA_SLOT + 1 + leaf_count + len(fresh)
        slots = {argument: first_given + n for n, argument in enumerate(given)}
        words: dict[Argument, Word] = {a: word(slot) for a, slot in slots.items()}
        words.update(_SLICE_WORDS.items())
        arguments = {
            n: word(ZERO_SLOT, _bits(a)) if isinstance(a, PlanConstant) else words[a]
            for n, a in read.items()
        }
        codes = (
            "d" if a.is_float else "Q" if _is_unsigned(pending[a.place]) else "q" for a in given
        )
        self._table_format = struct.Struct(f"={first_given}q{''.join(codes)}")

        workspace = word(_ARENA_SLOT, plan.arena_bytes)
        self.step_calls = calls = list(
            calls_for(
                plan, kernels, self.choices, self._word_for, workspace, arguments, self._evaluated
            )
        )
        self.calls: Calls = self._engine.sequence(calls, first_given + len(given), self.schedules)

    def _evaluated(self, size: Any) -> Any:
        return size

    def _word_for(self, buffer: int) -> Word:
        if buffer in self.plan.temporaries:
            return word(_ARENA_SLOT, self.plan.temporaries[buffer])
        return word(_ARENA_SLOT + 1 + self._held[buffer])

    def _choose(self, uses: Sequence[Use]) -> list[Choice]:
        return choose_schedules(uses, self.is_plain)

    def _load_kernels(self, request: Request) -> Sequence[LoadedKernel]:
        plan, pending = self.plan, request.pending
        given = [node.args for node in pending]
        self.uses = [use_of(step, plan, given, request.gpu) for step in plan.steps]
        self.operators = [operators_of(step, pending) for step in plan.steps]
        self.choices = self._choose(self.uses)
        schedules = [choice.schedule for choice in self.choices]
        kernels = self._engine.load_kernels(schedules)
        self._logs = list(map(KernelLog, self.uses, schedules, (k.handle for k in kernels)))
        return kernels

    @uninterrupted
    def run(
        self,
        pending: Sequence[Node],
        leaves: Sequence[Node],
        pool: Pool | None = None,
        wrapper: Action | None = None,
    ) -> None:
        """Compute the results and store them in their nodes. An error leaves all as it was.

        A `wrapper` launches the plan in its stead, unless an observer times the kernels.
        """
        pool = pool or host_memory.pool
        buffers = list(map(_buffer_of, leaves))
        for size, dtype, layout in self.fresh:
            buffers.append(Buffer(pool, size, dtype, layout))
        given = self._given
        arguments = [pending[place].args[position] for place, position in given] if given else []
        if recorders and (recorder := current_recorder()):
            lines = self.check_lines(pending)
            recorder.note_plan(wrapper or self, pending, leaves, buffers, arguments, lines)
        if pool.counting:
            pool.count_temporaries(self.temporary_sizes)
        if observers:
            for observer in observers:
                observer.starting(self, pending, leaves)
            self._run_observed(pending, buffers, self._fill_table(buffers, arguments))
            return
        if wrapper:
            wrapper.launch(buffers, arguments, self.check_lines(pending))
            self._store(pending, buffers)
            return
        self._is_committed = False
        try:
            self.launch(buffers, arguments, self.check_lines(pending) if self.plan.checks else ())
        finally:
            # Another signal's handler may raise once the native call has overwritten state.
            if self._is_committed and self.calls.has_finished:
                self._store(pending, buffers)

    def check_lines(self, pending: Sequence[Node]) -> list[str]:
        return [pending[check.place].args[0] for check in self.plan.checks]

    def whereabouts(self, place: int) -> tuple[int, int]:
        """Where a result is among a run's buffers, and after how many steps none touches it."""
        buffer = self.plan.results[place]
        return self._held[buffer], self._finishes.get(buffer, 0)

    @cached_property
    def _finishes(self) -> dict[int, int]:
        steps = list(enumerate(self.plan.steps, 1))
        sweep_ends = {step.sweep: end for end, step in steps if step.sweep}
        return {
            buffer: sweep_ends[step.sweep] if step.sweep else end
            for end, step in steps
            for buffer in step.buffers
        }

    def launch(
        self,
        buffers: Sequence[Buffer],
        arguments: Sequence[Any],
        lines: Sequence[str],
        in_parts: Callable[[Steps, int, int], None] | None = None,
    ) -> None:
        """Run the kernels on the leaves' buffers and the fresh ones. `lines` are the checks'.

        Once those have passed, `in_parts` gets the range of the other steps, to run as it likes.
        """
        plan, calls, scratch = self.plan, self.calls, self._fill_table(buffers, arguments)
        is_announced, first = not self._has_run or is_verbose(), plan.checked_steps
        if lines:
            if is_announced:
                self._announce(0, plan.checked_steps)
            (self._run_stoppably if self._stoppable_steps else calls.run)(scratch, 0, first)
            self.verify(lines)
        if in_parts:
            in_parts(partial(self._run_part, scratch), plan.checked_steps, len(plan.steps))
            self._has_run = True
            return
        if is_announced:
            self._announce(plan.checked_steps, len(plan.steps))
            self._has_run = True
        if self._stoppable_steps > first:
            self._run_stoppably(scratch, first, self._stoppable_steps)
            first = self._stoppable_steps
        calls.forget_progress()
        self._is_committed = True
        calls.run(scratch, first, len(plan.steps))

    def _run_stoppably(self, scratch: int, first: int, stop: int) -> None:
        assert isinstance(self.calls, CallSequence)
        self.calls.run_stoppably(scratch, first, stop)

    def _run_part(self, scratch: int, first: int, stop: int) -> None:
        if not self._has_run or is_verbose():
            self._announce(first, stop)
        self.calls.run(scratch, first, stop)

    def _fill_table(self, buffers: Sequence[Buffer], arguments: Sequence[Any]) -> int:
        """Starts a run, and gives the address of the scratch memory."""
        self.runs += 1
        if self.on_run:
            self.on_run(self)
        base, addresses = self._arena.reserve(self.work_space_bytes), map(_address_of, buffers)
        self._table_format.pack_into(self.calls.table, 0, 0, base, *addresses, *arguments)
        return base + self._scratch_offset

    def _store(self, pending: Sequence[Node], buffers: Sequence[Buffer]) -> None:
        for place, n in self._results:
            node = pending[place]
            node.buffer = buffers[n]
            node.op, node.inputs = None, ()

    def _run_observed(
        self, pending: Sequence[Node], buffers: Sequence[Buffer], scratch: int
    ) -> None:
        plan = self.plan
        for observer in observers:
            observer.rehearse(self, pending, buffers, scratch)
        changed = list(map(self._read_and_written, plan.steps))
        with Stopwatch(self._engine, self.calls, scratch, changed, observers) as stopwatch:
            self._announce(0, plan.checked_steps)
            stopwatch.run(0, plan.checked_steps)
            self.verify(self.check_lines(pending))
            self._announce(plan.checked_steps, len(plan.steps))
            self._has_run = True
            stopwatch.run(plan.checked_steps, len(plan.steps))
            self._store(pending, buffers)
            mains = [pending[step.places[0]] for step in plan.steps]
            run = Run(self, stopwatch.spans, list(map(line_of, mains)), list(map(marks_of, mains)))
            for observer in observers:
                observer.ran(run)

    def _read_and_written(self, step: Step) -> list[Region]:
        """State that is overwritten, and what a scatter or a sweep's last block adds to."""
        regions = []
        for store in step.kernel.stores:
            buffer = step.buffers[store.operand]
            is_added_to = step.sweep and step.sweep.first_row and buffer not in step.sweep.private
            if store.combine or is_added_to or buffer in self.plan.in_place:
                where, spec = self._word_for(buffer), self.plan.buffers[buffer]
                address = self.calls.table[where.slot] + where.plus
                regions.append((address, spec.size * ITEMSIZE[spec.dtype]))
        return regions

    def _announce(self, first: int, stop: int) -> None:
        for kernel_log in self._logs[first:stop]:
            kernel_log.announce()

    def verify(self, lines: Sequence[str]) -> None:
        plan = self.plan
        extremes = self._engine.read_arena(
            [
                (plan.buffers[buffer].dtype, plan.temporaries[buffer])
                for check in plan.checks
                for buffer in (check.lowest, check.highest)
            ]
        )
        for n, (check, line) in enumerate(zip(plan.checks, lines, strict=True)):
            check.op.verify(extremes[2 * n], extremes[2 * n + 1], line)


def _is_unsigned(node: Node) -> bool:
    return node.dtype == "uint64" and not node.inputs
