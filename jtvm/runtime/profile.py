"""Adds up the times of kernels, and keeps the single calls for a trace."""

from __future__ import annotations

import json
import os
import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import TextIO
from weakref import WeakKeyDictionary

from jtvm.ir.kernel import Kernel, Load
from jtvm.log import user_line
from jtvm.runtime.executable import Executable
from jtvm.runtime.kernel_log import channel_and_key
from jtvm.runtime.observing import Run, Span
from jtvm.runtime.work import Work, work_of
from jtvm.schedules.template import Knobs, Schedule
from jtvm.tuner.uses import Choice, Use

# A trace viewer cannot load many more.
MOST_TRACED_CALLS = 1_000_000
_MOST_NAMED_OPERATORS = 4
_VIEWS = ("broadcast_to", "reindex", "reshape")


@dataclass
class KernelTimes:
    """One kernel at one size. Times are in nanoseconds, and `work` is that of one call."""

    name: str
    operators: list[str]
    key: str
    template: str
    config: Knobs
    origin: str
    work: Work
    calls: int = 0
    total: int = 0
    shortest: int = 0
    longest: int = 0
    # The time, by the line that made the kernel.
    lines: Counter[str] = field(default_factory=Counter)

    @property
    def line(self) -> str:
        return self.lines.most_common(1)[0][0]

    def per_second(self, amount_per_call: int) -> float:
        return amount_per_call * self.calls * 1e9 / self.total

    def add(self, span: Span, line: str) -> None:
        time = _duration(span)
        self.shortest = min(self.shortest or time, time)
        self.longest = max(self.longest, time)
        self.calls += 1
        self.total += time
        self.lines[line] += time


def _duration(span: Span) -> int:
    return max(span[1] - span[0], 1)


def loops_text(kernel: Kernel) -> str:
    """The extents, with `~` before those that are reduced."""
    loops = (f"{'~' * (n in kernel.reduced)}{x.const}" for n, x in enumerate(kernel.extents))
    return f"[{','.join(loops)}]"


def kernel_name(operators: list[str], use: Use) -> str:
    kernel = use.kernel
    distinct = list(dict.fromkeys(operators))
    names = [name for name in distinct if name not in _VIEWS] or distinct
    if len(names) > _MOST_NAMED_OPERATORS:
        names[_MOST_NAMED_OPERATORS - 2 : -1] = ["..."]
    # Such as the padded input of a convolution.
    is_copy = all(isinstance(value, Load) for value in kernel.values) and not kernel.is_scatter
    turns = f" x{use.turns}" if use.turns else ""
    return f"{'copy for ' * is_copy}{' '.join(names)} {loops_text(kernel)}{turns}"


class Profile:
    """`untraced` counts the calls that came after the trace was full."""

    def __init__(self, traces: bool) -> None:
        self.untraced = 0
        self._traces = traces
        self._marks: Counter[str] = Counter()
        self._kernels: dict[tuple[Kernel, Knobs, Schedule], KernelTimes] = {}
        self._by_plan: WeakKeyDictionary[Executable, list[KernelTimes]] = WeakKeyDictionary()
        self._calls: list[tuple[KernelTimes, str, Span, int]] = []

    def add(self, run: Run) -> None:
        """A kernel that was made before lines were recorded is put down to the line that ran it."""
        executable, thread = run.executable, threading.get_native_id()
        if executable not in self._by_plan:
            self._by_plan[executable] = [
                self._times_for(executable, n, choice)
                for n, choice in enumerate(executable.choices)
            ]
        for times, spans, line in zip(self._by_plan[executable], run.spans, run.lines, strict=True):
            line = line or f"{user_line()} (sync)"
            for span in spans:
                times.add(span, line)
                if self._traces and len(self._calls) < MOST_TRACED_CALLS:
                    self._calls.append((times, line, span, thread))
                else:
                    self.untraced += self._traces
        for spans, marks in zip(run.spans, run.marks, strict=True):
            self._marks.update(dict.fromkeys(marks, sum(map(_duration, spans))))

    def _times_for(self, executable: Executable, number: int, choice: Choice) -> KernelTimes:
        use, schedule = executable.uses[number], choice.schedule
        identity = use.kernel, use.options, schedule
        if identity not in self._kernels:
            self._kernels[identity] = KernelTimes(
                name=kernel_name(executable.operators[number], use),
                key=channel_and_key(use, schedule)[1],
                template=schedule.template.name,
                config=schedule.config,
                origin=choice.origin,
                work=work_of(use.kernel, use.turns or 1),
                operators=executable.operators[number],
            )
        return self._kernels[identity]

    def report(self) -> Report:
        kernels = sorted(self._kernels.values(), key=lambda times: -times.total)
        return Report(kernels, self._calls, self.untraced, os.getpid(), dict(self._marks))


@dataclass(frozen=True)
class Report:
    """The kernels, slowest first, and each traced call with its line, span and thread."""

    kernels: list[KernelTimes]
    calls: list[tuple[KernelTimes, str, Span, int]]
    untraced: int
    process: int
    # The nanoseconds under each `profile_mark`.
    marks: dict[str, int]

    def write_trace(self, file: TextIO) -> None:
        """In Chrome's Trace Event Format, whose times are microseconds."""
        zero = self.calls[0][2][0] if self.calls else 0
        file.write('{"displayTimeUnit": "ms", "traceEvents": [')
        for n, (times, line, (start, end), thread) in enumerate(self.calls):
            event = {
                "name": times.name,
                "cat": times.template,
                "ph": "X",
                "ts": (start - zero) / 1e3,
                "dur": (end - start) / 1e3,
                "pid": self.process,
                "tid": thread,
                "args": {"line": line, **times.work._asdict()},
            }
            file.write(f"{',' * bool(n)}\n{json.dumps(event)}")
        file.write("\n]}\n")
