"""`jt.profile_scope` and `jt.profile_mark`, and the observer behind them."""

from __future__ import annotations

import contextlib
import operator
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jtvm.errors import ArgumentError, DTypeError
from jtvm.graph import lines
from jtvm.log import log
from jtvm.runtime.observing import Observer, Run, observing
from jtvm.runtime.profile import MOST_TRACED_CALLS, KernelTimes, Profile, Report
from jtvm.settings import flag_scope, flags

_HEADER = (
    *("Name", "FileName", "Count"),
    *("TotalTime", "AvgTime", "MinTime", "MaxTime"),
    *("Input", "Output", "InOut", "Compute"),
)


class Profiler(Observer):
    def __init__(self, traces: bool, warmup: int = 0, rerun: int = 0) -> None:
        self.warmup = _count("warmup", warmup) or flags.profiler_warmup
        self.rerun = _count("rerun", rerun) or flags.profiler_rerun
        self.profile = Profile(traces)

    def ran(self, run: Run) -> None:
        self.profile.add(run)


@contextlib.contextmanager
def observing_with_lines(observer: Observer) -> Iterator[None]:
    with lines.recording(), observing(observer):
        yield


@contextlib.contextmanager
def profile_scope(
    warmup: int = 0, rerun: int = 0, *, trace: str | os.PathLike[str] | None = None, **values: Any
) -> Iterator[list[list[str]]]:
    """A flag scope that yields a list, and on exit fills it with a header and a row per kernel.

    Each kernel is called `warmup` times before it is timed, and `rerun` more times after; that
    changes no result. Times are nanoseconds, and rates bytes or floating-point operations per
    second. `trace` names a file for a Chrome trace.
    """
    table: list[list[str]] = []
    with flag_scope(**values), contextlib.ExitStack() as stack:
        profiler = Profiler(trace is not None, warmup, rerun)
        file = None if trace is None else stack.enter_context(Path(trace).open("w"))
        try:
            with observing_with_lines(profiler):
                yield table
        finally:
            report = profiler.profile.report()
            table += logged_table(report)
            if file:
                report.write_trace(file)
                warn_of_untraced(report)


def profile_mark(mark_name: str) -> contextlib._GeneratorContextManager[None]:
    """A scope or decorator. A profile adds up the kernels of the operators that are made inside."""
    if not isinstance(mark_name, str):
        raise DTypeError(f"profile_mark takes a name, not {mark_name!r}")
    return lines.marking(mark_name)


def logged_table(report: Report, sort_key: str = "TotalTime") -> list[list[str]]:
    """The header and the rows: largest first by that column, or in order if it is text."""
    if sort_key not in _HEADER:
        raise ArgumentError(f"a profile is sorted by one of {_HEADER}, not by {sort_key!r}")
    column = _HEADER.index(sort_key)
    if column < _HEADER.index("Count"):
        kernels = sorted(report.kernels, key=lambda times: _row(times)[column])
    else:
        kernels = sorted(report.kernels, key=lambda times: -float(_row(times)[column]))
    marks = (f"[Mark {name}] time: {time / 1e6:.3f}ms" for name, time in report.marks.items())
    log("i", "\n".join([f"Profile result, sorted by {sort_key}", *_summary(kernels), *marks]))
    return [list(_HEADER), *map(_row, kernels)]


def warn_of_untraced(report: Report) -> None:
    if report.untraced:
        log(
            "w",
            f"the trace has the first {MOST_TRACED_CALLS} calls, and not {report.untraced} more",
        )


def _count(name: str, value: int) -> int:
    with contextlib.suppress(TypeError):
        if operator.index(value) >= 0:
            return operator.index(value)
    raise ArgumentError(f"a profile's {name} is a whole number from 0 up, not {value!r}")


def _row(times: KernelTimes) -> list[str]:
    flops, read, written = times.work
    durations = times.total, round(times.total / times.calls), times.shortest, times.longest
    rates = (f"{times.per_second(n):.6g}" for n in (read, written, read + written, flops))
    return [times.key, times.line, str(times.calls), *map(str, durations), *rates]


def _summary(kernels: list[KernelTimes]) -> list[str]:
    rows = [f"{'total ms':>10} {'calls':>7} {'GFLOP/s':>8} {'GB/s':>7}  kernel, line"]
    for times in kernels:
        flops, read, written = times.work
        rows.append(
            f"{times.total / 1e6:10.3f} {times.calls:7} {times.per_second(flops) / 1e9:8.1f} "
            f"{times.per_second(read + written) / 1e9:7.1f}  {times.name}, {times.line}"
        )
    return rows
