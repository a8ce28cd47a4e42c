"""Chooses the schedule that each kernel of a plan runs with: stored, searched, or the default."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from jtvm.errors import DatabaseError
from jtvm.log import is_verbose, log
from jtvm.settings import flags
from jtvm.tuner.database import usable_database, warn_unusable
from jtvm.tuner.defaults import default_for
from jtvm.tuner.subject import Subject
from jtvm.tuner.tuners import log_proposals
from jtvm.tuner.uses import Choice, MetKernels, Use

_proposed, _relayed = MetKernels(), MetKernels()
_MOST_SEARCHED = 2048
# What the latest searches of this process found.
_searched: dict[tuple[Use, Choice], Choice] = {}


def known_schedules(uses: Sequence[Use], plain: bool) -> list[Choice]:
    """What would run without a search. It logs nothing."""
    if plain:
        choices = {use: default_for(use, plain) for use in dict.fromkeys(uses)}
    else:
        subjects = list(map(Subject, dict.fromkeys(uses)))
        choices = {subject.use: subject.default for subject in subjects} | _stored(subjects)
    return [choices[use] for use in uses]


def choose_schedules(uses: Sequence[Use], plain: bool) -> list[Choice]:
    """With `plain`, which is `enable_tuner=0`, nothing is looked up, searched or proposed."""
    choices = known_schedules(uses, plain) if plain else _tuned_schedules(uses)
    if uses and uses[0].gpu:
        # A program with no GPU does not pay for the import.
        from jtvm.tuner.atomic_log import log_moved_atomic

        for use, choice in zip(uses, choices, strict=True):
            log_moved_atomic(use, choice.schedule)
    return choices


def _tuned_schedules(uses: Sequence[Use]) -> list[Choice]:
    subjects = list(map(Subject, dict.fromkeys(uses)))
    for subject in subjects:
        if _proposed.is_new(subject.use, subject.default.schedule) and is_verbose():
            log_proposals(subject.use)
    if flags.jit_search_kernel:
        choices = {subject.use: _search(subject) for subject in subjects}
    else:
        choices = {subject.use: subject.default for subject in subjects} | _stored(subjects)
    for use, choice in choices.items():
        call = choice.schedule.template.library_key(choice.schedule.kernel)
        if call is not None and _relayed.is_new(use, choice.schedule):
            log("i", f"get_relay_src: @relay_op {call}", verbosity=100, channel="var_relay.cc")
    return [choices[use] for use in uses]


def _stored(subjects: Collection[Subject]) -> dict[Use, Choice]:
    if (database := usable_database()) is None:
        return {}
    try:
        records = database.records({subject.key for subject in subjects})
    except DatabaseError as error:
        warn_unusable(database.path, error)
        return {}
    return {
        subject.use: choice
        for subject in subjects
        if subject.key in records and (choice := subject.stored_choice(records[subject.key]))
    }


def _search(subject: Subject) -> Choice:
    # A program that does not search does not pay for importing the search.
    from jtvm.tuner.first_use import search_now

    key = subject.use, subject.default
    if key not in _searched:
        database = usable_database(writing=True)
        try:
            _searched[key] = search_now(subject, database)
        except DatabaseError as error:
            assert database
            warn_unusable(database.path, error)
            _searched[key] = search_now(subject, None)
        if len(_searched) > _MOST_SEARCHED:
            del _searched[next(iter(_searched))]
    return _searched[key]
