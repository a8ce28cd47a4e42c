"""Records and trials as the rows of their tables. Only this file's own words become SQL."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from jtvm.tuner.fields import (
    Fields,
    parse_record,
    parse_trial,
    record_fields,
    trial_fields,
)

if TYPE_CHECKING:
    from sqlite3 import Connection

T = TypeVar("T")

_JSON_COLUMNS = frozenset({"default", "tuned", "recipe", "shape"})


class BadRowError(Exception):
    """A stored row is not what this format allows."""


@dataclass(frozen=True)
class Table(Generic[T]):
    name: str
    fields: Callable[[T], Fields]
    parse: Callable[[Fields], T]
    primary_key: tuple[str, ...]

    def select(self, connection: Connection, having: Fields) -> list[T]:
        query = f"SELECT * FROM {self.name} WHERE {_condition(having)}"
        cursor = connection.execute(query, _cells(having))
        columns = [description[0] for description in cursor.description]
        # Fetched whole: a cursor that an error left open would keep the file locked.
        rows = cursor.fetchall()
        try:
            return [self.parse(_fields(columns, row)) for row in rows]
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise BadRowError(f"in a row of {self.name}, {error}") from error

    def replace(self, connection: Connection, item: T) -> None:
        fields = self.fields(item)
        self.parse(fields)  # What could not be read back would spoil the whole file.
        columns = ", ".join(f"[{column}]" for column in fields)
        marks = ", ".join("?" * len(fields))
        connection.execute(f"REPLACE INTO {self.name} ({columns}) VALUES ({marks})", _cells(fields))

    def delete(self, connection: Connection, having: Fields) -> None:
        connection.execute(f"DELETE FROM {self.name} WHERE {_condition(having)}", _cells(having))

    def identity(self, item: T) -> Fields:
        fields = self.fields(item)
        return {column: fields[column] for column in self.primary_key}


RECORDS = Table("records", record_fields, parse_record, ("kernel", "target", "default"))
TRIALS = Table("trials", trial_fields, parse_trial, (*RECORDS.primary_key, "recipe"))


def _condition(having: Fields) -> str:
    return " AND ".join(f"[{column}] = ?" for column in having) or "1"


def _cells(fields: Fields) -> list[Any]:
    """Equal values give equal text, so that a JSON column can be part of a key."""
    return [
        json.dumps(value, sort_keys=True, separators=(",", ":")) if name in _JSON_COLUMNS else value
        for name, value in fields.items()
    ]


def _fields(columns: list[str], row: tuple[Any, ...]) -> Fields:
    return {
        name: json.loads(cell) if name in _JSON_COLUMNS else cell
        for name, cell in zip(columns, row, strict=True)
    }
