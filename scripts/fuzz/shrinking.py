"""Cuts a failing program down to the few lines that still fail in the same way."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from scripts.fuzz.program import Machine, Program, Statement, input_statement, variables_in


def _pruned(program: Program, statements: Iterable[Statement]) -> Program:
    """Without the statements that nothing depends on. Syncs and the like go with their Vars."""
    statements = list(statements)
    needed = {*program.outputs}
    needed |= {name for each in statements if _is_an_end(each) for name in each.reads}
    state = {name for each in statements if each.role == "state" for name in each.defines}
    kept: set[int] = set()
    for _ in range(2):  # A round reads the state that the last one changed further down.
        for n, each in reversed(list(enumerate(statements))):
            if not needed.isdisjoint(each.defines) or (
                each.op and not state.isdisjoint(each.defines)
            ):
                kept.add(n)
                needed |= {*each.reads, *variables_in(each.line)}
    rest = (
        each
        for n, each in enumerate(statements)
        if n in kept or (not each.defines and needed.issuperset(each.reads))
    )
    return replace(program, statements=tuple(rest))


def _is_an_end(statement: Statement) -> bool:
    return statement.role == "check" or bool(statement.op and not statement.defines)


def _without(statements: Sequence[Statement], n: int) -> list[Statement]:
    """What it was the first to define becomes an input."""
    known = {name for each in statements[:n] for name in each.defines}
    inputs = [input_statement(x) for x in statements[n].results if x.name not in known]
    return [*statements[:n], *inputs, *statements[n + 1 :]]


def _fewer(names: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Without one half of them, then without one quarter, and so on."""
    size = len(names)
    while size > 1:
        size = (size + 1) // 2
        for start in range(0, len(names), size):
            yield names[:start] + names[start + size :]


def _smaller(program: Program) -> Iterator[Program]:
    """The boldest cuts come first."""
    statements, machine = program.statements, program.machine
    for outputs in _fewer(program.outputs):
        yield _pruned(replace(program, outputs=outputs), statements)
    for n, each in enumerate(statements):
        # A later round changes state, so that cannot be an output.
        can_end = each.op and each.defines and set(program.state).isdisjoint(each.defines)
        if can_end and (n + 1 < len(statements) or len(program.outputs) > 1):
            yield _pruned(replace(program, outputs=tuple(each.defines)), statements[: n + 1])
    for n, each in enumerate(statements):
        if each.role not in ("input", "state"):
            yield _pruned(program, _without(statements, n))
    yield replace(program, is_jitted=False)
    yield replace(program, sizes=program.sizes[:1])
    yield replace(program, sizes=program.sizes[:-1] or program.sizes)
    for n, (flag, _) in enumerate(machine.flags):
        if flag != "use_cuda":
            flags = machine.flags[:n] + machine.flags[n + 1 :]
            yield replace(program, machine=replace(machine, flags=flags))
    yield replace(program, machine=replace(machine, schedule_seed=None))
    yield replace(program, machine=Machine(machine.flags, schedule_seed=machine.schedule_seed))


def shrunk(program: Program, fails: Callable[[Program], bool], seconds: float = 120) -> Program:
    deadline, tried = time.monotonic() + seconds, {program}
    while True:
        for candidate in _smaller(program):
            if time.monotonic() > deadline:
                return program
            if candidate not in tried:
                tried.add(candidate)
                if fails(candidate):
                    program = candidate
                    break
        else:
            return program
