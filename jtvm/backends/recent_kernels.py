"""The loaded kernels that a process keeps for plans to come. A plan holds its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from jtvm.schedules.template import Schedule

K = TypeVar("K")

_MOST_KERNELS = 2048


def kept_or_loaded(
    kept: dict[Schedule, K],
    schedules: Sequence[Schedule],
    load: Callable[[Sequence[Schedule]], Mapping[Schedule, K]],
) -> list[K]:
    """`load` is given those that are missing. `kept` forgets what was asked for longest ago."""
    if missing := [schedule for schedule in dict.fromkeys(schedules) if schedule not in kept]:
        kept.update(load(missing))
    kernels = [kept.setdefault(schedule, kept.pop(schedule)) for schedule in schedules]
    while len(kept) > _MOST_KERNELS:
        del kept[next(iter(kept))]
    return kernels
