"""The table of C calls that a relayed kernel makes. Its address is the kernel's last argument.

Handles and addresses differ in every process, so they cannot be part of code that is cached.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

MOST_ARGUMENTS = 5
# The table starts with the number of calls, and the address at which a failure is noted.
HEADER_WORDS = 2
# A call is its function, its outcome, and a slot and a constant for each argument.
CALL_WORDS = 2 + 2 * MOST_ARGUMENTS


class Slot(enum.IntEnum):
    """What is known only as the kernel runs."""

    ZERO = 0
    FIRST_INPUT = 1
    SECOND_INPUT = 2
    RESULT = 3
    WORKSPACE = 4
    SAVED = 5


class Outcome(enum.IntEnum):
    """What becomes of the `int` that a function returns."""

    # Any but zero is a failure, after which no further call of this kind is made.
    STATUS = 0
    SAVED = 1
    IGNORED = 2


class At(NamedTuple):
    slot: Slot
    plus: int = 0


class CCall(NamedTuple):
    """A call of the C function at an address, whose parameters are integers or pointers."""

    function: int
    arguments: Sequence[int | At]
    outcome: Outcome = Outcome.STATUS


def table_of(calls: Sequence[CCall], failure_address: int) -> list[int]:
    words = [len(calls), failure_address]
    for function, arguments, outcome in calls:
        assert len(arguments) <= MOST_ARGUMENTS
        words += [function, outcome]
        for argument in [*arguments, *[0] * (MOST_ARGUMENTS - len(arguments))]:
            words += argument if isinstance(argument, At) else At(Slot.ZERO, argument)
    return words
