"""Chooses the schedule that each kernel of a plan runs with."""

from __future__ import annotations

from collections.abc import Sequence

from jtvm.backends.cpu.host import host_target
from jtvm.schedules.cpu.templates import templates_for
from jtvm.tuner.uses import Choice, Use


def _default(use: Use, plain: bool) -> Choice:
    options = dict(use.options)
    template = next(t for t in templates_for(options, plain) if t.takes(use.kernel))
    return Choice(*template.schedule(use.kernel, host_target(), options), "default")


def choose_schedules(uses: Sequence[Use], plain: bool) -> list[Choice]:
    choices = {use: _default(use, plain) for use in dict.fromkeys(uses)}
    return [choices[use] for use in uses]
