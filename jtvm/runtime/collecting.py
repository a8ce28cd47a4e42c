"""Collects the kernels of a program's step, with their share of its time, for the tuner."""

from __future__ import annotations

import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from jtvm.errors import ArgumentError, ScriptError
from jtvm.log import log
from jtvm.runtime.observing import Observer, Run, observing
from jtvm.runtime.scripts import run_script
from jtvm.runtime.steps import PATIENCE_SECONDS, WARM_UP_STEPS, StepFinder, Steps, only_fills
from jtvm.runtime.sync import sync_all
from jtvm.tuner.uses import Task, Use

STEPS = 6

_NO_KERNEL = "ran no kernel that can be tuned: none at all, or only under enable_tuner=0"


def collect_from_script(
    path: str | os.PathLike[str],
    args: Sequence[str] = (),
    steps: int = STEPS,
    patience: float = PATIENCE_SECONDS,
) -> list[Task]:
    """Run the script as `__main__` until it has made `steps` steps after warming up. Slowest first.

    It has its own process, with this one's environment, and prints to standard error. Once it
    trains, it is also stopped rather than write a file. A loop that trains nothing is taken for
    the step after `patience` seconds.
    """
    _check(steps)
    outcome = run_script(Path(path), args, _Collector(steps, patience), keep_stdout_free=True)
    if outcome.is_interrupted:
        raise KeyboardInterrupt
    if outcome.failure:
        raise ScriptError(outcome.failure)
    if outcome.unwritten:
        log("i", f"stopped {path} before it could write {outcome.unwritten}")
    if not outcome.result:
        raise ScriptError(f"{path} {_NO_KERNEL}")
    return outcome.result


def collect_from_step(step: Callable[[], object], steps: int = STEPS) -> list[Task]:
    """Call `step` to warm up, and `steps` times more. Vars that it returns are computed too."""
    _check(steps)

    def run(count: int) -> None:
        for _ in range(count):
            result = step()
            sync_all()
            del result

    run(WARM_UP_STEPS)
    recorder = _Recorder()
    with observing(recorder):
        run(steps)
    if tasks := _tasks(Steps(recorder.runs, steps, True)):
        return tasks
    raise ScriptError(f"the step {_NO_KERNEL}")


def _check(steps: int) -> None:
    if not isinstance(steps, int) or steps < 1:
        raise ArgumentError(f"steps must be a whole number above 0, not {steps!r}")


class _Recorder(Observer):
    def __init__(self) -> None:
        self.runs: list[Run] = []

    def ran(self, run: Run) -> None:
        self.runs.append(run)


class _Collector(StepFinder[list[Task]]):
    def result(self) -> list[Task]:
        return _tasks(self.steps())


def _tasks(steps: Steps) -> list[Task]:
    times: defaultdict[Use, list[int]] = defaultdict(list)
    for run in steps.runs:
        if not run.executable.is_plain:
            for use, ((start, end), *_) in zip(run.executable.uses, run.spans, strict=True):
                times[use].append(end - start)
    tasks = [
        Task(use, len(samples) / steps.number, statistics.median(samples) / 1e9)
        for use, samples in times.items()
        if steps.is_warm or not only_fills(use.kernel)
    ]
    return sorted(tasks, key=lambda task: -task.calls * task.seconds)
