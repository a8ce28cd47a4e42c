"""The schedule database: the fastest known schedule of each kernel, and what was tried for it."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from jtvm.errors import DatabaseError
from jtvm.log import log
from jtvm.settings import flags, with_home
from jtvm.tuner.database_rows import RECORDS, TRIALS, BadRowError
from jtvm.tuner.fields import key_fields
from jtvm.tuner.records import Key, Record, Trial

if TYPE_CHECKING:
    from sqlite3 import Connection

# How long to wait for another process's lock, in seconds.
_PATIENCE = 15.0
_PATIENCE_OF_TRAINING = 2.0

# Files that were warned of, each as it was when it last failed.
_unusable: dict[Path, tuple[int, ...] | None] = {}

# A fork waits for it: a child with an open connection would think it holds the parent's file locks.
connected = threading.RLock()


def database_path() -> Path:
    named = os.environ.get("JTVM_DB")
    return with_home(named, "JTVM_DB") if named else Path(flags.cache_path) / "schedules.db"


class Database:
    """Each call is one transaction on a connection of its own, and may raise `DatabaseError`."""

    def __init__(self, path: Path, patience: float = _PATIENCE) -> None:
        self.path = path.absolute()
        self._patience = patience

    def records(self, keys: Collection[Key]) -> dict[Key, Record]:
        with self.transaction() as connection:
            return {
                key: record
                for key in keys
                for record in RECORDS.select(connection, key_fields(key))
            }

    def all_records(self) -> list[Record]:
        with self.transaction() as connection:
            return RECORDS.select(connection, {})

    def relatives(self, family: str, target: str) -> list[Record]:
        with self.transaction() as connection:
            return RECORDS.select(connection, {"family": family, "target": target})

    def trials(self, key: Key) -> list[Trial]:
        with self.transaction() as connection:
            return TRIALS.select(connection, key_fields(key))

    def put(self, record: Record) -> None:
        """In place of the record of the same key."""
        with self.transaction(writing=True) as connection:
            RECORDS.replace(connection, record)

    def remove(self, key: Key) -> None:
        """The key's record. Its trials stay."""
        with self.transaction(writing=True) as connection:
            RECORDS.delete(connection, key_fields(key))

    def add_trials(self, trials: Iterable[Trial]) -> None:
        """Each in place of the trial of the same key and recipe."""
        with self.transaction(writing=True) as connection:
            for trial in trials:
                TRIALS.replace(connection, trial)

    def check_writable(self) -> None:
        """Creates a missing database. One that cannot be used is left untouched."""
        with self.transaction(writing=True):
            pass

    @contextlib.contextmanager
    def transaction(self, writing: bool = False) -> Iterator[Connection]:
        """Transactions do not nest."""
        # A program without a database does not pay for importing SQLite.
        from jtvm.tuner import database_file

        begin = database_file.writing if writing else database_file.reading
        try:
            with connected, begin(self.path, self._patience) as connection:
                yield connection
        except BadRowError as error:
            raise database_file.unusable(self.path, f"is corrupt: {error}") from error


def usable_database(writing: bool = False) -> Database | None:
    """The database that a running program uses. If it cannot, one warning says why."""
    database = Database(database_path(), _PATIENCE if writing else _PATIENCE_OF_TRAINING)
    path, state = database.path, _state(database.path)
    if (state is None and not writing) or _unusable.get(path, ()) == state:
        return None
    from jtvm.tuner import database_file

    try:
        with database.transaction(writing):
            if database_file.is_read_only(path):
                raise database_file.unusable(path, "is read-only")
    except DatabaseError as error:
        warn_unusable(path, error)
        return None
    return database


def warn_unusable(path: Path, error: DatabaseError) -> None:
    """Once for each path. `usable_database` then leaves the file alone until it changes."""
    path = path.absolute()
    if path not in _unusable:
        log("w", f"{error}; going on without it (JTVM_DB names another file)")
    _unusable[path] = _state(path)


def _state(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns
