"""Records and trials as named JSON values. What is read back is checked, field by field."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from jtvm.tuner.records import Key, Recipe, Record, Trial

T = TypeVar("T")
Fields = Mapping[str, Any]

_LONGEST_TEXT = 2000
_MOST_ITEMS = 256
_YEAR_9999 = 253_370_764_800


def recipe_fields(recipe: Recipe) -> Fields:
    return {"template": recipe.template, "version": recipe.version, "config": dict(recipe.config)}


def key_fields(key: Key) -> Fields:
    return {"kernel": key.kernel, "target": key.target, "default": recipe_fields(key.default)}


def record_fields(record: Record) -> Fields:
    return {
        **key_fields(record.key),
        "tuned": recipe_fields(record.tuned),
        "default_seconds": record.default_seconds,
        "tuned_seconds": record.tuned_seconds,
        "family": record.family,
        "shape": list(record.shape),
        "kernel_name": _storable(record.kernel_name),
        "target_name": _storable(record.target_name),
        "measured_at": record.measured_at,
    }


def trial_fields(trial: Trial) -> Fields:
    return {
        **key_fields(trial.key),
        "recipe": recipe_fields(trial.recipe),
        "ratio": trial.ratio,
        "failure": trial.failure and _storable(trial.failure),
        "tried_at": trial.tried_at,
    }


def parse_format(fields: Fields) -> int:
    version = _field(fields, "format", _integer)
    _expect(version >= 1, "a format from 1 up", version)
    return version


def parse_record(fields: Fields) -> Record:
    """Raises a `ValueError` that names the field at fault."""
    record = Record(
        key=_key(fields),
        tuned=_field(fields, "tuned", _recipe),
        default_seconds=_field(fields, "default_seconds", _positive),
        tuned_seconds=_field(fields, "tuned_seconds", _positive),
        family=_field(fields, "family", _text),
        shape=_field(fields, "shape", _shape),
        kernel_name=_field(fields, "kernel_name", _text),
        target_name=_field(fields, "target_name", _text),
        measured_at=_field(fields, "measured_at", _moment),
    )
    if record.tuned_seconds > record.default_seconds:
        raise ValueError("tuned_seconds exceeds default_seconds")
    return record


def parse_trial(fields: Fields) -> Trial:
    """Raises a `ValueError` that names the field at fault."""
    failed = fields["failure"] is not None
    return Trial(
        key=_key(fields),
        recipe=_field(fields, "recipe", _recipe),
        ratio=None if failed else _field(fields, "ratio", _positive),
        failure=_field(fields, "failure", _text) if failed else None,
        tried_at=_field(fields, "tried_at", _moment),
    )


def _storable(text: str) -> str:
    """Without lone surrogates, and of bounded length."""
    return text.encode(errors="backslashreplace").decode()[:_LONGEST_TEXT]


def _field(fields: Fields, name: str, parse: Callable[[Any], T]) -> T:
    if name not in fields:
        raise ValueError(f"{name} is missing")
    try:
        return parse(fields[name])
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _expect(holds: bool, what: str, value: object) -> None:
    if not holds:
        raise ValueError(f"expected {what}, not {reprlib.repr(value)}")


def _text(value: Any) -> str:
    holds = isinstance(value, str) and value == _storable(value)
    _expect(holds, f"a text of up to {_LONGEST_TEXT} characters", value)
    return str(value)


def _integer(value: Any) -> int:
    """JSON has one kind of number, so a program that rewrites a file may spell 4 as 4.0."""
    _expect(_is_number(value) and abs(value) < 2**63 and value == int(value), "an integer", value)
    return int(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _positive(value: Any) -> float:
    _expect(_is_number(value) and 1e-15 < value < 1e15, "a positive number", value)
    return float(value)


def _moment(value: Any) -> float:
    _expect(_is_number(value) and 0 <= value < _YEAR_9999, "seconds since 1970", value)
    return float(value)


def _shape(value: Any) -> tuple[int, ...]:
    _expect(isinstance(value, list) and len(value) <= _MOST_ITEMS, "a list of sizes", value)
    sizes = tuple(map(_integer, value))
    _expect(all(size >= 0 for size in sizes), "a list of sizes", value)
    return sizes


def _config(value: Any) -> tuple[tuple[str, int], ...]:
    _expect(isinstance(value, dict) and len(value) <= _MOST_ITEMS, "an object of knobs", value)
    return tuple(sorted((_text(knob), _integer(number)) for knob, number in value.items()))


def _recipe(value: Any) -> Recipe:
    _expect(isinstance(value, dict), "an object with a template, a version and a config", value)
    return Recipe(
        _field(value, "template", _text),
        _field(value, "version", _integer),
        _field(value, "config", _config),
    )


def _key(fields: Fields) -> Key:
    return Key(
        _field(fields, "kernel", _text),
        _field(fields, "target", _text),
        _field(fields, "default", _recipe),
    )
