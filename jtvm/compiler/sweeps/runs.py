"""Brings the kernels that work on one family of scores next to each other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from jtvm.compiler.plan import Step
from jtvm.compiler.sweeps.cuts import Cut, row_loops
from jtvm.compiler.sweeps.scores import Scores, written_by


@dataclass(eq=False)
class Unit:
    """Steps that move together, with the memory that they touch and the part that they write."""

    steps: list[Step] = field(default_factory=list)
    touched: set[int] = field(default_factory=set)
    written: set[int] = field(default_factory=set)
    is_settled: bool = False

    @staticmethod
    def of(step: Step, in_place: Mapping[int, int]) -> Unit:
        touched, written = (
            {in_place.get(b, b) for b in x} for x in (step.buffers, written_by(step))
        )
        return Unit([step], touched, written)

    def absorb(self, other: Unit) -> None:
        self.steps += other.steps
        self.touched |= other.touched
        self.written |= other.written

    def must_follow(self, other: Unit) -> bool:
        return not (
            self.touched.isdisjoint(other.written) and self.written.isdisjoint(other.touched)
        )


@dataclass
class Run:
    """The `members` can run slice by slice, with the other units `before` and `after` them.

    `loops` has the row loops of each member. Only the `family` of scores is known to lie in memory
    row by row. The `late` steps read it too, but need the whole run to be over: they are the
    backward pass.
    """

    family: set[int]
    members: Unit = field(default_factory=Unit)
    loops: list[tuple[int, ...]] = field(default_factory=list)
    before: list[Unit] = field(default_factory=list)
    after: list[Unit] = field(default_factory=list)
    late: list[Unit] = field(default_factory=list)


def run_from(units: Sequence[Unit], scores: Scores, cut: Cut) -> Run:
    """The longest run that starts with the first unit, which makes a score."""
    related = scores.related_to(written_by(units[0].steps[0])[0])
    last = max(n for n, unit in enumerate(units) if not unit.touched.isdisjoint(related))
    run, dependent = Run(related), Unit()
    # The units since the latest member, and whether each has to come after the run.
    passed: list[tuple[Unit, bool]] = []
    for unit in units[: last + 1]:
        is_related = not unit.touched.isdisjoint(related)
        # Only the family's buffers are known to be read in the slice that wrote them.
        shared = (unit.touched & run.members.written) | (unit.written & run.members.touched)
        is_blocked = unit.must_follow(dependent) or not shared <= related
        loops = _loops_to_join(unit, related, cut) if is_related and not is_blocked else None
        if loops:
            run.members.absorb(unit)
            run.loops.append(loops)
            for other, is_dependent in passed:
                (run.after if is_dependent else run.before).append(other)
            passed = []
            continue
        passed.append((unit, is_blocked or bool(shared)))
        if passed[-1][1]:
            dependent.absorb(unit)
        if is_related and is_blocked:
            run.late.append(unit)
    run.after += [*(unit for unit, _ in passed), *units[last + 1 :]]
    return run


def _loops_to_join(unit: Unit, related: set[int], cut: Cut) -> tuple[int, ...] | None:
    step = unit.steps[0]
    overwrites = unit.written != set(written_by(step))
    if unit.is_settled or step.options or overwrites:
        return None
    return row_loops(step.kernel, [n for n, b in enumerate(step.buffers) if b in related], cut)
