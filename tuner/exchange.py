"""Records as JSON Lines. Each line names its format, so files can be joined and filtered."""

from __future__ import annotations

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from jtvm.disk.atomic import replacing
from jtvm.errors import DatabaseError
from jtvm.tuner.fields import parse_format, parse_record, record_fields
from jtvm.tuner.records import Record

FORMAT = 1
MOST_BYTES = 2**27
LONGEST_LINE = 2**16
# It passes over blank lines, and the byte-order mark at the start of each file that was joined.
_LINE = re.compile(r"[^\s\ufeff][^\r\n]*")
_GZIP_MAGIC = b"\x1f\x8b"
_SQLITE_MAGIC = b"SQLite format 3\0"


def to_lines(records: Iterable[Record]) -> str:
    return "".join(
        json.dumps({"format": FORMAT, **record_fields(record)}) + "\n" for record in records
    )


def write_records(records: Iterable[Record], path: Path) -> None:
    """Whole or not at all. A name that ends in `.gz` is compressed."""
    data = to_lines(records).encode()
    if path.suffix.lower() == ".gz":
        data = gzip.compress(data)
    try:
        if path.is_file() and _is_database(path):
            raise DatabaseError(f"{path} is a database, which an export does not overwrite")
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # A pipe or a device must not be replaced.
        else:
            with replacing(path) as partial:
                partial.write_bytes(data)
    except OSError as error:
        raise DatabaseError(f"cannot write {path}: {error.strerror}") from error


def read_records(file: BinaryIO, name: str) -> list[Record]:
    """All of the file's records, or an error that names the first bad line."""
    records, text = [], _text_of(file, name)
    for line in _LINE.finditer(text):
        try:
            records.append(_parse_line(line[0].rstrip()))
        except ValueError as error:
            before = text[: line.start()]
            number = 1 + before.count("\n") + before.count("\r") - before.count("\r\n")
            raise DatabaseError(f"{name}, line {number}: {error}") from None
    return records


def _is_database(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


def _text_of(file: BinaryIO, name: str) -> str:
    try:
        data = file.read(MOST_BYTES + 1)
        if data.startswith(_GZIP_MAGIC):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise DatabaseError(f"{name} holds over {MOST_BYTES} bytes; import it in parts")
        if data.startswith(_SQLITE_MAGIC):
            raise DatabaseError(f"{name} is a database; import an export of it")
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise DatabaseError(f"{name} is not Unicode text, at byte {error.start}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise DatabaseError(f"cannot read {name}: {error}") from error


def _parse_line(line: str) -> Record:
    if line.startswith("["):
        raise ValueError("a JSON array; write one record on each line, as 'jtvm db export' does")
    if len(line) > LONGEST_LINE:
        raise ValueError(f"longer than {LONGEST_LINE} characters; each record takes one line")
    try:
        fields = json.loads(line)
    except json.JSONDecodeError as error:
        found = repr(line[error.pos :][:20]) if error.pos < len(line) else "the end of the line"
        raise ValueError(
            f"not JSON at column {error.colno} ({found}); each line holds one whole record"
        ) from None
    except RecursionError:
        raise ValueError("nested too deeply") from None
    if not isinstance(fields, dict) or "format" not in fields:
        raise ValueError("not a record of jtvm, which is an object with a format number")
    if (version := parse_format(fields)) > FORMAT:
        raise ValueError(f"has the newer format {version}, where this jtvm reads {FORMAT}")
    return parse_record(fields)
