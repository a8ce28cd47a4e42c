"""Chooses the schedule that each kernel of a plan runs with."""

from __future__ import annotations

from collections.abc import Sequence

from jtvm.backends.cpu.host import host_target
from jtvm.schedules.cpu.templates import choose
from jtvm.tuner.uses import Choice, Use


def choose_schedules(uses: Sequence[Use], plain: bool) -> list[Choice]:
    choices = {
        use: Choice(*choose(use.kernel, host_target(), dict(use.options), plain), "default")
        for use in dict.fromkeys(uses)
    }
    return [choices[use] for use in uses]
