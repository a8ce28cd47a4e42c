"""The parser, and the arguments that several commands share."""

from __future__ import annotations

import argparse
import math
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from jtvm.errors import ArgumentError
from jtvm.tuner.database import Database, database_path

Options = argparse.Namespace
Commands: TypeAlias = "argparse._SubParsersAction[Parser]"

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600}
# Thirty years. The system's timers overflow not far above.
_MOST_SECONDS = 10**9


class UsageError(ArgumentError):
    """The command line itself is wrong."""


class Parser(argparse.ArgumentParser):
    """Its help ends with examples, and its errors take one line."""

    def __init__(self, prog: str, description: str, examples: str, **more: Any) -> None:
        super().__init__(
            prog=prog,
            description=textwrap.fill(description, 78),
            epilog="examples:" + textwrap.indent(textwrap.dedent(examples).rstrip(), "  "),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
            **more,
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see '{self.prog} --help'")


def add_commands(parser: Parser) -> Commands:
    return parser.add_subparsers(title="commands", required=True, prog=parser.prog)


def add_command(
    commands: Commands,
    name: str,
    description: str,
    examples: str,
    run: Callable[[Options], None] | None = None,
) -> Parser:
    """The description's first sentence stands in the list of commands."""
    summary = description.partition(". ")[0].rstrip(".")
    parser = commands.add_parser(name, help=summary, description=description, examples=examples)
    parser.set_defaults(run=run, parser=parser)
    return parser


def add_json(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, and nothing else")


def add_database(parser: Parser) -> None:
    parser.add_argument(
        "--db",
        type=file_name,
        metavar="FILE",
        help="the schedule database (default: JTVM_DB, or else schedules.db in the cache folder)",
    )


def database_of(options: Options) -> Database:
    return Database(options.db or database_path())


def add_script(parser: Parser) -> None:
    parser.add_argument(
        "script",
        nargs=argparse.REMAINDER,
        metavar="script.py [args]",
        help="the program; all that follows its name is passed on to it",
    )


def script_of(options: Options) -> tuple[Path, list[str]]:
    words = options.script[1:] if options.script[:1] == ["--"] else options.script
    if not words:
        options.parser.error("name a script")
    return Path(words[0]), words[1:]


def file_name(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("expected a file name, not ''")
    try:
        return Path(text).expanduser()
    except (RuntimeError, ValueError):  # No user has that name. A shell too would leave it so.
        return Path(text)


def duration(text: str) -> float:
    """In seconds."""
    plain = text.strip().lower()
    number, unit = (plain[:-1], plain[-1]) if plain[-1:] in _SECONDS_IN else (plain, "s")
    seconds = _number(number) * _SECONDS_IN[unit]
    if not 0 < seconds <= _MOST_SECONDS:
        raise argparse.ArgumentTypeError(f"expected a time like 90s, 5m or 1.5h, not {text!r}")
    return seconds


def days(text: str) -> float:
    number = _number(text.strip().lower().removesuffix("d"))
    if not 0 <= number < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number of days, not {text!r}")
    return number


def count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
