"""The objects that a recording's host functions close over.

A recording fits surroundings and arguments that are equal by value, but those functions go on
reading the very objects of the recorded call.
"""

from __future__ import annotations

from collections.abc import Sequence

from jtvm.replay.recording import Recording
from jtvm.replay.survey import LONGEST_CONTAINER, Survey
from jtvm.replay.trees import branch_of
from jtvm.runtime.closures import identity, reached_from
from jtvm.runtime.recorder import Action

# Each with its position among the objects of a call.
Enclosed = Sequence[tuple[int, object]]


def enclosed_by(recording: Recording, survey: Survey, arguments: object) -> Enclosed:
    actions = [x.executable for x in recording.launches if isinstance(x.executable, Action)]
    if not actions:
        return ()
    reached = {id(x) for action in actions for f in action.functions for x in reached_from(f)}
    return [(n, x) for n, x in enumerate(_objects_of(survey, arguments)) if id(x) in reached]


def are_in_place(enclosed: Enclosed, survey: Survey, arguments: object) -> bool:
    objects = _objects_of(survey, arguments)
    return all(objects[n] is old or identity(objects[n]) == identity(old) for n, old in enclosed)


def _objects_of(survey: Survey, arguments: object) -> list[object]:
    """The survey's, and then the containers among the arguments that are compared by value."""
    containers, values = [], [arguments]
    for value in values:
        if (branch := branch_of(value)) and len(branch.items) <= LONGEST_CONTAINER:
            containers.append(value)
            values += branch.items
    return [*survey.objects, *containers]
