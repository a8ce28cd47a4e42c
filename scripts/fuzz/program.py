"""A drawn program, and its text for jtvm."""

import re
from dataclasses import dataclass, field
from typing import Literal

VARIABLE = re.compile(r"\bv\d+\b")

# What the oracle perturbs to learn how far rounding can move an answer.
Rounds = Literal["nothing", "results", "all"]
# State is made once, before the step. An input is made anew in each round.
Role = Literal["state", "input", "op", "check", "action"]


def variables_in(text: str) -> list[str]:
    return list(dict.fromkeys(VARIABLE.findall(text)))


@dataclass(frozen=True)
class Result:
    name: str
    dtype: str
    # A call of `data` that gives values of the same kind, for the shrinker.
    likeness: str = ""


@dataclass(frozen=True)
class Statement:
    """`line` is for jtvm. `answer` is an expression for PyTorch that gives the `results`."""

    role: Role
    line: str
    answer: str = ""
    results: tuple[Result, ...] = ()
    op: str = ""
    rounds: Rounds = "nothing"
    # A line that runs once, before the step.
    setup: str = ""

    @property
    def defines(self) -> list[str]:
        return [result.name for result in self.results]

    @property
    def reads(self) -> list[str]:
        return variables_in(self.answer or self.line)


def input_statement(result: Result, role: Role = "input") -> Statement:
    return Statement(role, f"{result.name} = {result.likeness}", result.likeness, (result,))


@dataclass(frozen=True)
class Machine:
    """How the program is compiled and run. None of it may change an answer."""

    flags: tuple[tuple[str, int | str], ...] = ()
    threads: int = 1
    # With a seed, each kernel gets a random config.
    schedule_seed: int | None = None
    # Even the smallest kernel is shared out among the threads.
    splits_everything: bool = False
    # Small kernels get the templates and passes that pay only for large ones.
    thinks_large: bool = False
    hides_avx512: bool = False


@dataclass(frozen=True)
class Program:
    """A step that runs once for each of the `sizes`, which it sees as `n`. `k` counts rounds."""

    seed: int
    statements: tuple[Statement, ...]
    outputs: tuple[str, ...]
    sizes: tuple[int, ...] = (1,)
    is_jitted: bool = False
    machine: Machine = field(default_factory=Machine)

    @property
    def ops(self) -> list[str]:
        return [statement.op for statement in self.statements if statement.op]

    @property
    def state(self) -> list[str]:
        return [name for each in self.statements if each.role == "state" for name in each.defines]

    def text(self) -> str:
        """It needs `check`, and the names of `running.scope`."""
        made_outside = ("state", "input") if self.is_jitted else ("state",)
        body = [each.line for each in self.statements if each.role not in made_outside]
        returned = f"[{', '.join(self.outputs)}]"
        lines = [f"jt.flags.{name} = {value!r}" for name, value in self.machine.flags]
        lines += [each.line for each in self.statements if each.role == "state"]
        lines += [each.setup for each in self.statements if each.setup]
        inputs = [each for each in self.statements if each.role == "input"] * self.is_jitted
        first = "n" if self.is_jitted else "k, n"
        parameters = ", ".join([first, *(each.defines[0] for each in inputs)])
        arguments = ", ".join([first, *(each.answer for each in inputs)])
        lines += ["@jt.jit"] * self.is_jitted
        lines += [f"def step({parameters}):", *(f"    {line}" for line in body)]
        lines += [f"    return {returned}", "kept = []"]
        lines += [f"for k, n in enumerate({list(self.sizes)}):"]
        lines += [f"    kept += step({arguments})", f"    check(*kept[{-len(self.outputs)}:])"]
        # A later round must not have changed what an earlier one gave.
        lines += [f"check({', '.join(['*kept', *self.state])})"]
        return "\n".join(lines) + "\n"
