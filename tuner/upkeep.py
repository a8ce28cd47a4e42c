"""The database as a whole: listing, merging and pruning it."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from jtvm.backends.cuda.gpu import present_targets
from jtvm.errors import ArgumentError
from jtvm.tuner.database import Database
from jtvm.tuner.database_rows import RECORDS, TRIALS
from jtvm.tuner.fields import key_fields
from jtvm.tuner.keys import digest, gpu_key, host_key, is_current
from jtvm.tuner.records import Key, Recipe, Record, Trial

_ID_DIGITS = 12
_SECONDS_IN_A_DAY = 86_400


class Status(StrEnum):
    CURRENT = "current"
    OTHER_TARGET = "other target"
    OUTDATED = "outdated"


@dataclass(frozen=True)
class Entry:
    """All that is known of one key. There is no record if nothing beat the default."""

    key: Key
    record: Record | None
    trials: list[Trial]

    @property
    def id(self) -> str:
        """The same in every database."""
        return digest(key_fields(self.key))[:_ID_DIGITS]

    @property
    def status(self) -> Status:
        return _status(self.key, self.record.tuned if self.record else self.key.default)


@dataclass(frozen=True)
class Merged:
    added: int
    replaced: int
    kept: int


@dataclass(frozen=True)
class Pruned:
    records: list[Record]
    trials: list[Trial]


def entries(database: Database) -> list[Entry]:
    """Records first, by kernel name. Trials are in order of speed, and failures last."""
    with database.transaction() as connection:
        records = {record.key: record for record in RECORDS.select(connection, {})}
        all_trials = TRIALS.select(connection, {})
    trials = defaultdict(list)
    for trial in sorted(all_trials, key=lambda trial: (trial.ratio is None, trial.ratio)):
        trials[trial.key].append(trial)
    named = sorted(records, key=lambda key: (records[key].kernel_name, key.target))
    return [Entry(key, records.get(key), trials[key]) for key in dict.fromkeys([*named, *trials])]


def find_entry(database: Database, prefix: str) -> Entry:
    found = [entry for entry in entries(database) if entry.id.startswith(prefix.lower())]
    if not found:
        raise ArgumentError(f"no id in {database.path} starts with {prefix!r}")
    if len(found) > 1:
        raise ArgumentError(f"{len(found)} ids start with {prefix!r}; give more digits")
    return found[0]


def merge(database: Database, records: Iterable[Record]) -> Merged:
    """Of two records of a key the faster stays, unless only the other still applies."""

    def rank(record: Record) -> tuple[bool, float]:
        return not is_current(record.tuned), record.tuned_seconds

    added = replaced = kept = 0
    with database.transaction(writing=True) as connection:
        for record in records:
            rivals = RECORDS.select(connection, key_fields(record.key))
            if rivals and rank(rivals[0]) <= rank(record):
                kept += 1
                continue
            RECORDS.replace(connection, record)
            replaced += len(rivals)
            added += not rivals
    return Merged(added, replaced, kept)


def prune(
    database: Database, other_targets: bool, older_than_days: float | None, dry_run: bool
) -> Pruned:
    """Removes what is outdated. A record takes its trials along, so that a search starts anew."""
    unwanted = {Status.OUTDATED, Status.OTHER_TARGET} if other_targets else {Status.OUTDATED}
    cutoff = 0 if older_than_days is None else time.time() - older_than_days * _SECONDS_IN_A_DAY

    def goes(key: Key, recipe: Recipe, moment: float) -> bool:
        return _status(key, recipe) in unwanted or moment < cutoff

    with database.transaction(writing=not dry_run and database.path.exists()) as connection:
        records = [
            record
            for record in RECORDS.select(connection, {})
            if goes(record.key, record.tuned, record.measured_at)
        ]
        gone = {record.key for record in records}
        trials = [
            trial
            for trial in TRIALS.select(connection, {})
            if trial.key in gone or goes(trial.key, trial.recipe, trial.tried_at)
        ]
        if not dry_run:
            for record in records:
                RECORDS.delete(connection, RECORDS.identity(record))
            for trial in trials:
                TRIALS.delete(connection, TRIALS.identity(trial))
    return Pruned(records, trials)


def _is_here(target: str) -> bool:
    return target == host_key() or target in map(gpu_key, present_targets())


def _status(key: Key, recipe: Recipe) -> Status:
    if not (is_current(key.default) and is_current(recipe)):
        return Status.OUTDATED
    return Status.CURRENT if _is_here(key.target) else Status.OTHER_TARGET
