"""Runs one program against the oracle, in a process of its own."""

import gc
import importlib
import traceback
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import jtvm as jt
from jtvm.backends.cpu import kernel_cache
from jtvm.schedules.cpu.loop_nest_template import LOOP_NEST
from jtvm.schedules.cpu.templates import TEMPLATES
from scripts.fuzz import coverage, guards, machines, oracle, running
from scripts.fuzz.comparing import Verdict, compare
from scripts.fuzz.isolation import DiedError, isolated, untimed
from scripts.fuzz.oracle import Seen
from scripts.fuzz.program import Program

GUARDED = "between guard pages"


class Outcome(NamedTuple):
    verdict: Verdict
    met: frozenset[coverage.Item] = frozenset()

    @property
    def kind(self) -> str | None:
        """What a smaller program must still show."""
        return self.verdict.fault and self.verdict.fault.partition(":")[0]


def prepare() -> None:
    """Import what each forked process would. No kernel may run here, as it would start threads."""
    warnings.simplefilter("ignore")
    jt.flags.log_silent = 1
    oracle.prepare()
    for template in (LOOP_NEST, *TEMPLATES):
        importlib.import_module(template.emitter)
    for module in ("jtvm.backends.cpu.driver", "jtvm.schedules.reading", "ml_dtypes"):
        importlib.import_module(module)
    kernel_cache.host_compiler()
    gc.freeze()


def _verdict(program: Program, wanted: Sequence[Seen], passed: list[object]) -> Verdict:
    """Values that are in `passed`, bit for bit, need no noisy runs again."""
    try:
        found = running.results_of(program)
    except Exception as error:
        frames = "".join(traceback.format_tb(error.__traceback__)[-4:])
        return Verdict(f"{type(error).__name__}: {error}\n{frames}")
    if (bits := [(x.dtype, x.shape, x.tobytes()) for x in found]) in passed:
        return Verdict(None)
    # Hundreds of noisy runs can take minutes, which are not jtvm's.
    with untimed():
        verdict = compare(program, wanted, found)
    if verdict.fault is None:
        passed.append(bits)
    return verdict


def run_here(program: Program, is_guarded: bool = True) -> Outcome:
    """It changes this process for good."""
    try:
        wanted = oracle.expected(program)
    except (oracle.UnsuitableError, *oracle.TORCH_REFUSALS) as error:
        return Outcome(Verdict(f"no answer: {error}"))
    machines.become(program.machine)
    guards.note_plans()
    met = coverage.watch(program)
    passed: list[object] = []
    verdict = _verdict(program, wanted, passed)
    for side in guards.SIDES if is_guarded and not jt.flags.use_cuda else ():
        if verdict.fault is None:
            guards.guard(side)
            if fault := _verdict(program, wanted, passed).fault:
                verdict = Verdict(f"{GUARDED}, {fault}")
    return Outcome(verdict, frozenset(met | coverage.items_of(program)))


def run(program: Program, is_guarded: bool = True) -> Outcome:
    try:
        return isolated(lambda: run_here(program, is_guarded))
    except DiedError as error:
        is_of_guards = is_guarded and run(program, is_guarded=False).kind is None
        return Outcome(Verdict(f"{GUARDED}, {error}" if is_of_guards else str(error)))
