"""`jtvm db`."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path

from jtvm.cli.arguments import (
    Commands,
    Options,
    Parser,
    add_command,
    add_commands,
    add_database,
    add_json,
    database_of,
    days,
    file_name,
)
from jtvm.cli.db_tables import entry_json, print_entries, print_entry, trial_json
from jtvm.cli.output import counted, note, one_line, print_json
from jtvm.errors import DatabaseError
from jtvm.tuner import exchange, upkeep
from jtvm.tuner.database import Database
from jtvm.tuner.records import Record

_STANDARD_STREAM = Path("-")


def add_to(commands: Commands) -> None:
    group = add_command(
        commands,
        "db",
        "Inspect, share and tidy the database of tuned schedules.",
        "\njtvm db list\njtvm db export tuned.jsonl\njtvm db import tuned.jsonl",
    )
    actions = add_commands(group)

    def add(name: str, description: str, examples: str, run: Callable[[Options], None]) -> Parser:
        parser = add_command(actions, name, description, examples, run)
        add_database(parser)
        return parser

    parser = add(
        "list",
        "List the tuned kernels. Only those marked 'current' are used here. 'other target' was "
        "measured on another CPU, GPU or thread count, and 'outdated' with a template that this "
        "release does not have in that version.",
        "\njtvm db list\njtvm db list --all --db project.db --json",
        _list,
    )
    parser.add_argument("--all", action="store_true", help="also kernels whose default won")
    add_json(parser)

    parser = add(
        "show",
        "Show a kernel's record, and every candidate that was tried.",
        "\njtvm db show 3fa8",
        _show,
    )
    parser.add_argument("id", help="an id that 'jtvm db list' prints, or its first digits")
    add_json(parser)

    parser = add(
        "export",
        "Write the records as JSON Lines.",
        "\njtvm db export tuned.jsonl\njtvm db export --db a.db | jtvm db import --db b.db -",
        _export,
    )
    parser.add_argument(
        "file",
        type=file_name,
        nargs="?",
        default=_STANDARD_STREAM,
        help="compressed if it ends in .gz (default: standard output)",
    )

    parser = add(
        "import",
        "Merge exported records into the database. Of two records of a kernel, the faster stays. "
        "If any line is bad, nothing is imported.",
        "\njtvm db import tuned.jsonl\njtvm db import --db project.db a.jsonl b.jsonl.gz",
        _import,
    )
    parser.add_argument("files", type=file_name, nargs="+", help="'-' is standard input")
    add_json(parser)

    parser = add(
        "prune",
        "Remove outdated records and trials.",
        "\njtvm db prune --dry-run\njtvm db prune --other-targets --older-than 90",
        _prune,
    )
    parser.add_argument(
        "--other-targets", action="store_true", help="also those of other CPUs, GPUs and threads"
    )
    parser.add_argument("--older-than", type=days, metavar="DAYS", help="also those this old")
    parser.add_argument("--dry-run", action="store_true", help="only tell what would be removed")
    add_json(parser)


def _existing_database(options: Options) -> Database:
    """Before any tuning the usual database is missing, but a missing `--db` is a slip."""
    if options.db and not options.db.exists():
        raise DatabaseError(f"the schedule database {options.db} does not exist")
    return database_of(options)


def _list(options: Options) -> None:
    database = _existing_database(options)
    entries = [entry for entry in upkeep.entries(database) if entry.record or options.all]
    if options.json:
        print_json([entry_json(entry) for entry in entries])
    elif entries:
        print_entries(entries)
    else:
        print(f"No records in {one_line(database.path)}. 'jtvm tune' makes them.")


def _show(options: Options) -> None:
    entry = upkeep.find_entry(_existing_database(options), options.id)
    if options.json:
        print_json(entry_json(entry) | {"trials": [trial_json(trial) for trial in entry.trials]})
    else:
        print_entry(entry)


def _export(options: Options) -> None:
    records = _existing_database(options).all_records()
    if options.file == _STANDARD_STREAM:
        sys.stdout.write(exchange.to_lines(records))
    else:
        exchange.write_records(records, options.file)
        note(f"Exported {counted(len(records), 'record')} to {options.file}.")


def _read(path: Path) -> list[Record]:
    if path == _STANDARD_STREAM:
        return exchange.read_records(sys.stdin.buffer, "standard input")
    with path.open("rb") as file:
        return exchange.read_records(file, str(path))


def _import(options: Options) -> None:
    records = [record for path in options.files for record in _read(path)]
    merged = upkeep.merge(database_of(options), records)
    if options.json:
        print_json(dataclasses.asdict(merged))
    else:
        print(
            f"Read {counted(len(records), 'record')}: {merged.added} new, "
            f"{merged.replaced} better than the stored one, {merged.kept} no better."
        )


def _prune(options: Options) -> None:
    pruned = upkeep.prune(
        _existing_database(options), options.other_targets, options.older_than, options.dry_run
    )
    entries = [upkeep.Entry(record.key, record, []) for record in pruned.records]
    if options.json:
        records = [entry_json(entry) for entry in entries]
        print_json({"dry_run": options.dry_run, "records": records, "trials": len(pruned.trials)})
        return
    if entries:
        print_entries(entries)
    verb = "Would remove" if options.dry_run else "Removed"
    print(f"{verb} {counted(len(entries), 'record')} and {counted(len(pruned.trials), 'trial')}.")
