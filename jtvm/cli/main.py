"""The `jtvm` command's entry point, and how it ends."""

from __future__ import annotations

import io
import os
import signal
import sys
from collections.abc import Sequence

import jtvm
from jtvm.cli import cache, db, doctor, profile, run, tune
from jtvm.cli.arguments import Parser, UsageError, add_commands
from jtvm.cli.output import note
from jtvm.errors import JtvmError

_EXAMPLES = """
jtvm run train.py
jtvm tune --budget 5m train.py --epochs 10
jtvm profile --steps 20 train.py
jtvm db list
jtvm cache info
jtvm doctor
"""


def build_parser() -> Parser:
    parser = Parser("jtvm", "Run, tune and profile programs that use jtvm.", _EXAMPLES)
    parser.add_argument("--version", action="version", version=f"jtvm {jtvm.__version__}")
    commands = add_commands(parser)
    for module in (run, tune, profile, db, cache, doctor):
        module.add_to(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = build_parser().parse_args(arguments)
        options.run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except (JtvmError, OSError) as error:
        note(f"jtvm: {error}")
        return 2 if isinstance(error, UsageError) else 1
    finally:
        _settle_output()
    return 0


def _settle_output() -> None:
    """Drops what cannot be written. Python would try again at exit, and complain."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
