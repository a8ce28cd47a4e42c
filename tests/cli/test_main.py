import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from jtvm.cli.main import build_parser, main

COMMANDS = [
    "",
    "run",
    "tune",
    *(f"db {action}" for action in ("", "list", "show", "export", "import", "prune")),
    *(f"cache {action}" for action in ("", "info", "clear")),
]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_that_parse(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    examples = capsys.readouterr().out.partition("examples:\n")[2]
    assert examples
    for example in examples.replace("|", "\n").splitlines():
        program, *words = shlex.split(example)
        assert program == "jtvm"
        assert build_parser().parse_args(words).run


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "required"),
        ("db", "see 'jtvm db --help'"),
        ("database", "invalid choice: 'database'"),
        ("db list --jsno", "--jsno"),
        ("db list --db ''", "expected a file name"),
        ("db prune --older-than soon", "expected a number of days"),
        ("db import missing.jsonl", "missing.jsonl"),
        ("db import .", "Is a directory"),
        ("db export missing/tuned.jsonl", "cannot write missing/tuned.jsonl"),
    ],
)
def test_a_mistake_takes_one_line(jtvm, command, cause):
    assert cause in jtvm.error(*shlex.split(command))


def test_the_module_runs_and_is_quiet_about_a_closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        process = subprocess.run(
            [sys.executable, "-m", "jtvm", "cache", "info"],
            cwd=Path(__file__).parents[2],
            stdout=pipe,
            stderr=subprocess.PIPE,
            check=False,
        )
    assert (process.returncode, process.stderr) == (128 + signal.SIGPIPE, b"")
