"""The database's entries, as tables and as JSON."""

from __future__ import annotations

import time
from collections.abc import Sequence

from jtvm.cli.output import (
    gain_text,
    print_facts,
    print_table,
    recipe_text,
    seconds_text,
    shortened,
)
from jtvm.tuner.fields import key_fields, recipe_fields, record_fields
from jtvm.tuner.records import Record, Trial
from jtvm.tuner.upkeep import Entry


def entry_json(entry: Entry) -> dict[str, object]:
    fields = record_fields(entry.record) if entry.record else key_fields(entry.key)
    return {"id": entry.id, "status": entry.status, "tuned": None, **fields}


def trial_json(trial: Trial) -> dict[str, object]:
    return {
        **recipe_fields(trial.recipe),
        "ratio": trial.ratio,
        "failure": trial.failure,
        "tried_at": trial.tried_at,
    }


def print_entries(entries: Sequence[Entry]) -> None:
    print_table(
        ["id", "status", ">default", ">tuned", ">gain", "kernel"],
        [
            [entry.id, entry.status, *_times(entry.record), shortened(entry.record.kernel_name)]
            if entry.record
            else [entry.id, entry.status, "-", "-", "-", f"({entry.key.default.template})"]
            for entry in entries
        ],
    )


def print_entry(entry: Entry) -> None:
    facts: dict[str, object] = {"id": entry.id, "status": entry.status}
    default = recipe_text(entry.key.default)
    if record := entry.record:
        default_time, tuned_time, gain = _times(record)
        facts |= {
            "kernel": record.kernel_name,
            "target": record.target_name,
            "measured": time.strftime("%Y-%m-%d %H:%M", time.localtime(record.measured_at)),
            "default": f"{default_time}  {default}",
            "tuned": f"{tuned_time}  {recipe_text(record.tuned)}",
            "gain": gain,
        }
    else:
        facts |= {"default": default, "tuned": "nothing has beaten the default"}
    print_facts(facts)
    if entry.trials:
        print()
        print_table([">gain", "candidate", "failure"], [_trial_row(t) for t in entry.trials])


def _times(record: Record) -> list[str]:
    default, tuned = record.default_seconds, record.tuned_seconds
    return [seconds_text(default), seconds_text(tuned), gain_text(default / tuned)]


def _trial_row(trial: Trial) -> list[str]:
    gain = "failed" if trial.ratio is None else gain_text(1 / trial.ratio)
    return [gain, recipe_text(trial.recipe), trial.failure or ""]
