"""Profiles a script: the whole of it, or some of its steps."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jtvm.runtime.profile import Profile, Report
from jtvm.runtime.profiling import Profiler, observing_with_lines
from jtvm.runtime.scripts import Outcome, Watcher, run_script
from jtvm.runtime.steps import StepFinder


class ScriptProfile(NamedTuple):
    """`steps` is how many the report covers, or None if it covers the whole run."""

    report: Report
    steps: int | None


def profile_script(
    path: Path, args: Sequence[str], steps: int | None, traces: bool, keep_stdout_free: bool
) -> Outcome[ScriptProfile]:
    """With `steps`, the script is stopped as for collecting, and only those steps are reported."""
    watcher = _WholeScript(traces) if steps is None else _SomeSteps(steps, traces)
    return run_script(path, args, watcher, keep_stdout_free=keep_stdout_free)


class _WholeScript(Watcher[ScriptProfile]):
    def __init__(self, traces: bool) -> None:
        self._traces = traces

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        self._profiler = Profiler(self._traces)
        with observing_with_lines(self._profiler):
            yield

    def result(self) -> ScriptProfile:
        return ScriptProfile(self._profiler.profile.report(), None)


class _SomeSteps(StepFinder[ScriptProfile]):
    def __init__(self, steps: int, traces: bool) -> None:
        super().__init__(steps)
        self._traces = traces

    def scope(self) -> contextlib.AbstractContextManager[None]:
        return observing_with_lines(self)

    def result(self) -> ScriptProfile:
        profile, steps = Profile(self._traces), self.steps()
        for run in steps.runs:
            profile.add(run)
        return ScriptProfile(profile.report(), steps.number)
