"""Made-up records and trials, and databases that cannot be used."""

import contextlib
import dataclasses
import sqlite3

from jtvm.schedules.cpu.loop_nest_template import LOOP_NEST
from jtvm.tuner.database import Database
from jtvm.tuner.keys import host_key
from jtvm.tuner.records import Key, Recipe, Record, Trial


def recipe(split, version=LOOP_NEST.version):
    return Recipe(LOOP_NEST.name, version, (("split0", split),))


def record(kernel, target=None, **changes):
    """One that applies to this machine and release, unless it is told otherwise."""
    usual = Record(
        key=Key(kernel, target or host_key(), recipe(1)),
        tuned=recipe(8),
        default_seconds=0.004,
        tuned_seconds=0.002,
        family="family",
        shape=(3, 5),
        kernel_name=f"kernel {kernel}",
        target_name="a CPU, 2 threads",
        measured_at=1_700_000_000.0,
    )
    return dataclasses.replace(usual, **changes)


def trials(key, number):
    return [Trial(key, recipe(split), 1 / split) for split in range(2, 2 + number)]


def filled(path, *records):
    database = Database(path)
    for each in records:
        database.put(each)
    return database


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(statement)


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


# By name: what spoils a database that holds a record, and what jtvm must then say.
DAMAGES = {
    "text": (lambda path: path.write_text("notes\n" * 100), "corrupt, or not a database"),
    "cut short": (lambda path: path.write_bytes(path.read_bytes()[:-100]), "is corrupt"),
    "bad schema": (lambda path: overwrite(path, 3500, b"\xff" * 500), "is corrupt"),
    "bad page": (lambda path: overwrite(path, 4096, b"\xff" * 4096), "is corrupt"),
    "newer": (lambda path: execute(path, "PRAGMA user_version = 2"), "newer format 2"),
    "foreign": (lambda path: execute(path, "PRAGMA application_id = 7"), "of another program"),
    "read-only": (lambda path: path.chmod(0o444), "is read-only"),
    "read-only folder": (lambda path: path.parent.chmod(0o555), "is read-only"),
}


def snapshot(folder):
    return {file.name: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.iterdir()}
