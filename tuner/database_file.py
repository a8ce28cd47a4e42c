"""The SQLite file of a schedule database: its format, and transactions on it.

The file keeps a rollback journal, since write-ahead logging does not work on network file systems.
Only SQLite opens it: closing any other descriptor of a file drops the process's locks on it.
"""

from __future__ import annotations

import contextlib
import os
import sqlite3
import stat
from collections.abc import Iterator
from pathlib import Path

from jtvm.errors import DatabaseError

FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"jtvm")
_SCHEMA = (
    """CREATE TABLE records (
        kernel TEXT NOT NULL, target TEXT NOT NULL, "default" TEXT NOT NULL, tuned TEXT NOT NULL,
        default_seconds REAL NOT NULL, tuned_seconds REAL NOT NULL,
        family TEXT NOT NULL, shape TEXT NOT NULL,
        kernel_name TEXT NOT NULL, target_name TEXT NOT NULL, measured_at REAL NOT NULL,
        PRIMARY KEY (kernel, target, "default")
    )""",
    "CREATE INDEX relatives ON records (family, target)",
    """CREATE TABLE trials (
        kernel TEXT NOT NULL, target TEXT NOT NULL, "default" TEXT NOT NULL, recipe TEXT NOT NULL,
        ratio REAL, failure TEXT, tried_at REAL NOT NULL,
        PRIMARY KEY (kernel, target, "default", recipe)
    ) WITHOUT ROWID""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)

# Files, by device and inode, in which this process has checked every page.
_sound: set[tuple[int, int]] = set()


def unusable(path: Path, cause: str) -> DatabaseError:
    return DatabaseError(f"the schedule database {path} {cause}")


def is_read_only(path: Path) -> bool:
    """Of the file or its folder, which takes the journal. The mode counts for root as well."""
    return any(
        part.exists() and not (os.access(part, os.W_OK) and part.stat().st_mode & 0o222)
        for part in (path, path.resolve().parent)
    )


@contextlib.contextmanager
def reading(path: Path, patience: float) -> Iterator[sqlite3.Connection]:
    """One consistent view. A missing file, or one of no bytes, is an empty database."""
    with _explained(path), contextlib.ExitStack() as stack:
        yield _begin_reading(path, patience, stack) or _empty(stack)


@contextlib.contextmanager
def writing(path: Path, patience: float) -> Iterator[sqlite3.Connection]:
    """One transaction, on disk when the block ends. Creates the database if there is none."""
    with _explained(path), contextlib.ExitStack() as stack:
        # Nothing is opened for writing before it is known to be ours, and sound.
        with contextlib.ExitStack() as look:
            _begin_reading(path, patience, look)
        if is_read_only(path):
            raise unusable(path, "is read-only")
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        connection = _connect(path, "rwc", patience, stack)
        connection.execute("BEGIN IMMEDIATE")
        if not _has_content(path, connection):
            _create(connection)
        yield connection
        connection.execute("COMMIT")


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unusable(path, f"cannot be opened: {error.strerror}") from error
    except UnicodeDecodeError as error:  # SQLite's message quotes a damaged schema
        raise unusable(path, "is corrupt") from error
    except sqlite3.Error as error:
        causes = {
            sqlite3.SQLITE_BUSY: "is locked by another process",
            sqlite3.SQLITE_READONLY: "is read-only",
            sqlite3.SQLITE_CORRUPT: "is corrupt",
            sqlite3.SQLITE_NOTADB: "is corrupt, or not a database",
        }
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        cause = causes.get(code, f"cannot be used: {' '.join(str(error).split())}")
        raise unusable(path, cause) from error


def _connect(
    path: Path, mode: str, patience: float, stack: contextlib.ExitStack
) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?mode={mode}"
    connection = sqlite3.connect(uri, timeout=patience, isolation_level=None, uri=True)
    stack.callback(connection.close)
    return connection


def _begin_reading(
    path: Path, patience: float, stack: contextlib.ExitStack
) -> sqlite3.Connection | None:
    if not path.exists():
        return None
    if not stat.S_ISREG(path.stat().st_mode):
        raise unusable(path, "is not a file")

    def begin(mode: str) -> sqlite3.Connection | None:
        connection = _connect(path, mode, patience, stack)
        connection.execute("BEGIN")
        return connection if _has_content(path, connection) else None

    try:
        return begin("ro")
    except sqlite3.Error as error:
        # A writer was killed, and its journal has to be rolled back.
        interrupted = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_READONLY_ROLLBACK
        if not interrupted or is_read_only(path):
            raise
    return begin("rw")


def _has_content(path: Path, connection: sqlite3.Connection) -> bool:
    """Takes the lock, and raises unless the file is empty or a sound database of our format."""
    application, version, pages, page_bytes = (
        connection.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("application_id", "user_version", "page_count", "page_size")
    )
    status = path.stat()
    if status.st_size == 0:
        return False
    if application != _APPLICATION_ID:
        raise unusable(path, "is a file of another program")
    if version > FORMAT:
        raise unusable(path, f"has the newer format {version}, where this jtvm reads {FORMAT}")
    if version < 1 or status.st_size < pages * page_bytes:
        raise unusable(path, "is corrupt")
    if (status.st_dev, status.st_ino) not in _sound:
        if connection.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            raise unusable(path, "is corrupt")
        _sound.add((status.st_dev, status.st_ino))
    return True


def _create(connection: sqlite3.Connection) -> None:
    for statement in _SCHEMA:
        connection.execute(statement)


def _empty(stack: contextlib.ExitStack) -> sqlite3.Connection:
    connection = stack.enter_context(contextlib.closing(sqlite3.connect(":memory:")))
    _create(connection)
    return connection
