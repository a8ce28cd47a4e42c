"""`jt.profiler`: a profile that is started and stopped by calls, or by `profiler_enable`."""

from __future__ import annotations

import atexit
import contextlib

from jtvm.runtime.profiling import Profiler, logged_table, observing_with_lines
from jtvm.settings import flags, while_flag_is_set

__all__ = ["report", "start", "stop"]

_latest = [Profiler(traces=False)]


def _begin() -> contextlib.AbstractContextManager[None]:
    _latest[0] = Profiler(traces=False)
    return observing_with_lines(_latest[0])


def start(warmup: int = 0, rerun: int = 0) -> None:
    """Begin a new profile. The arguments are those of `profile_scope`."""
    checked = Profiler(False, warmup, rerun)
    stop()
    flags.profiler_enable = 1
    _latest[0].warmup, _latest[0].rerun = checked.warmup, checked.rerun


def stop() -> None:
    """What is still pending does not count, so sync first."""
    flags.profiler_enable = 0


def report(sort_key: str = "TotalTime") -> list[list[str]]:
    """Log the latest profile, and return the table that `profile_scope` would give."""
    return logged_table(_latest[0].profile.report(), sort_key)


@atexit.register
def _report_if_running() -> None:
    if flags.profiler_enable:
        report()


while_flag_is_set("profiler_enable", _begin)
