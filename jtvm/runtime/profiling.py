"""`jt.profile_scope`, and the observer behind it."""

from __future__ import annotations

import contextlib
import operator
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jtvm.errors import ArgumentError
from jtvm.graph import lines
from jtvm.log import log
from jtvm.runtime.observing import Observer, Run, observing
from jtvm.runtime.profile import MOST_TRACED_CALLS, KernelTimes, Profile, Report
from jtvm.settings import flag_scope

_HEADER = (
    *("Name", "FileName", "Count"),
    *("TotalTime", "AvgTime", "MinTime", "MaxTime"),
    *("Input", "Output", "InOut", "Compute"),
)


class Profiler(Observer):
    def __init__(self, traces: bool, warmup: int = 0, rerun: int = 0) -> None:
        self.warmup, self.rerun = warmup, rerun
        self.profile = Profile(traces)

    def ran(self, run: Run) -> None:
        self.profile.add(run)


@contextlib.contextmanager
def observing_with_lines(observer: Observer) -> Iterator[None]:
    with lines.recording(), observing(observer):
        yield


@contextlib.contextmanager
def profile_scope(
    warmup: int = 0, rerun: int = 0, *, trace: str | os.PathLike[str] | None = None, **flags: Any
) -> Iterator[list[list[str]]]:
    """A flag scope that yields a list, and on exit fills it with a header and a row per kernel.

    Each kernel is called `warmup` times before it is timed, and `rerun` more times after; that
    changes no result. Times are nanoseconds, and rates bytes or floating-point operations per
    second. `trace` names a file for a Chrome trace.
    """
    profiler = Profiler(trace is not None, _count("warmup", warmup), _count("rerun", rerun))
    table: list[list[str]] = []
    with (
        flag_scope(**flags),
        contextlib.nullcontext() if trace is None else Path(trace).open("w") as file,
    ):
        try:
            with observing_with_lines(profiler):
                yield table
        finally:
            report = profiler.profile.report()
            table += [list(_HEADER), *map(_row, report.kernels)]
            log("i", _summary(report))
            if file:
                report.write_trace(file)
                warn_of_untraced(report)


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
    raise ArgumentError(f"profile_scope: {name} is a whole number from 0 up, not {value!r}")


def _row(times: KernelTimes) -> list[str]:
    flops, read, written = times.work
    durations = times.total, round(times.total / times.calls), times.shortest, times.longest
    rates = (f"{times.per_second(n):.6g}" for n in (read, written, read + written, flops))
    return [times.key, times.line, str(times.calls), *map(str, durations), *rates]


def _summary(report: Report) -> str:
    rows = [f"{'total ms':>10} {'calls':>7} {'GFLOP/s':>8} {'GB/s':>7}  kernel, line"]
    for times in report.kernels:
        flops, read, written = times.work
        rows.append(
            f"{times.total / 1e6:10.3f} {times.calls:7} {times.per_second(flops) / 1e9:8.1f} "
            f"{times.per_second(read + written) / 1e9:7.1f}  {times.name}, {times.line}"
        )
    return "\n".join(["Profile result, sorted by TotalTime", *rows])
