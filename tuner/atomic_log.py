"""The atomic tuner's log line."""

from __future__ import annotations

from jtvm.log import log
from jtvm.schedules.cuda.scatter_template import SCATTER, moved_atomic
from jtvm.schedules.template import Schedule
from jtvm.tuner.uses import MetKernels, Use

_told = MetKernels()


def log_moved_atomic(use: Use, schedule: Schedule) -> None:
    """Loops have the numbers of the kernel as the compiler made it."""
    moved = schedule.template == SCATTER and moved_atomic(use.kernel, dict(schedule.config))
    if moved and _told.is_new(use, schedule):
        message = "atomictuner: move {} to loop {}".format(*moved)
        log("i", message, verbosity=100, channel="atomic_tuner_pass.cc")
