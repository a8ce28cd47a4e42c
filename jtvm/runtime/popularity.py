"""Tells sizes that come and go from sizes that stay, by how often their plans run."""

from __future__ import annotations

import math

from jtvm.runtime.executable import Executable

# So many fleeting sizes come before anything is compiled for all sizes.
FEWEST_FLEETING = 3
# Sizes that ran more often than this are fixed shapes, and no sign of change.
_FLEETING_RUNS = 4
# A size gets its own kernels back after so many runs, if it has this share of all that are counted.
_RUNS_TO_SPECIALISE = 32
_SHARE_TO_SPECIALISE = 1 / 16


def is_fleeting(executable: Executable) -> bool:
    return executable.runs <= _FLEETING_RUNS


class Popularity:
    """Counts the runs of plans with general kernels, and marks those that deserve their own."""

    def __init__(self, most_in_a_row: float = math.inf) -> None:
        self._most_in_a_row = most_in_a_row
        self._runs = 0
        self._streak_of: Executable | None = None

    def count_run(self, executable: Executable) -> None:
        """Only a streak from a plan's very first run counts: that is a new loop, not chance."""
        self._runs += 1
        if executable is not self._streak_of:
            self._streak_of = executable if executable.runs == 1 else None
        is_popular = executable.runs >= max(_RUNS_TO_SPECIALISE, self._runs * _SHARE_TO_SPECIALISE)
        if is_popular or (self._streak_of and executable.runs >= self._most_in_a_row):
            executable.is_outgrown = True
