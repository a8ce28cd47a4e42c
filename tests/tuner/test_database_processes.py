"""Several processes on one database, and processes that die while they write."""

import contextlib
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from jtvm.errors import DatabaseError
from jtvm.tuner.database import Database
from tests.tuner.sample_records import filled, record, trials

PRELUDE = """
import itertools, pathlib, sys
from jtvm.tuner.database import Database
from jtvm.tuner.database_rows import RECORDS
from tests.tuner.sample_records import record, trials
database = Database(pathlib.Path(sys.argv[1]))
"""

# With a cache of one page, SQLite changes the file before the transaction ends.
STALLED_WRITER = """
with database.transaction(writing=True) as connection:
    connection.execute("PRAGMA cache_size = 1")
    for number in range(300):
        RECORDS.replace(connection, record(str(number), kernel_name="unfinished " * 100))
    print("writing")
    input()
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "schedules.db"


@pytest.fixture
def start(path):
    with contextlib.ExitStack() as stack:

        def start(program, *arguments):
            process = subprocess.Popen(
                [sys.executable, "-uc", PRELUDE + textwrap.dedent(program), path, *arguments],
                cwd=Path(__file__).parents[2],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def test_processes_create_write_and_read_at_once(path, start):
    program = """
        print("ready")
        input()
        for number in range(20):
            mine = record(f"{sys.argv[2]}{number}")
            database.add_trials(trials(mine.key, 5))
            database.put(mine)
            seen = database.all_records()
            assert mine in seen
            assert all(len(database.trials(other.key)) == 5 for other in seen[-3:])
    """
    processes = [start(program, name) for name in "abcd"]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 4
    for process in processes:
        print(file=process.stdin, flush=True)
    assert [process.wait(120) for process in processes] == [0] * 4
    expected = {record(f"{name}{number}") for name in "abcd" for number in range(20)}
    assert set(Database(path).all_records()) == expected


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("finished", [[], [record("1"), record("2")]], ids=["new", "filled"])
def test_half_a_transaction_is_undone(path, start, death, finished):
    database = filled(path, *finished)
    writer = start(STALLED_WRITER)
    assert writer.stdout.readline() == "writing\n"
    assert path.stat().st_size > 100_000
    writer.send_signal(death)
    assert writer.wait(60) == -death

    assert database.all_records() == finished
    database.put(record("later"))
    assert database.all_records() == [*finished, record("later")]


def test_every_finished_write_survives_a_kill_at_any_moment(path, start):
    program = """
        for number in itertools.count(len(database.all_records())):
            database.add_trials(trials(record(str(number)).key, 50))
            database.put(record(str(number)))
            print(number)
    """
    database = Database(path)
    for reads in (1, 3, 8):
        writer = start(program)
        finished = [writer.stdout.readline() for _ in range(reads)]
        database.all_records()  # Waits for a gap, so the kill falls anywhere in the loop.
        writer.kill()
        last = int([*finished, *writer.stdout][-1])
        assert set(database.all_records()) >= {record(str(n)) for n in range(last + 1)}
        for stored in database.all_records():
            assert set(database.trials(stored.key)) == set(trials(stored.key, 50))


def test_a_lock_that_is_held_too_long_is_an_error(path, start):
    writer = start(STALLED_WRITER)
    assert writer.stdout.readline() == "writing\n"
    with pytest.raises(DatabaseError, match="is locked by another process"):
        Database(path, patience=0.05).all_records()
    writer.communicate("\n", timeout=60)
    assert len(Database(path).all_records()) == 300
