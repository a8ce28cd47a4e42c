"""`jtvm run`."""

from __future__ import annotations

import os
import sys

from jtvm.cli.arguments import Commands, Options, add_command, add_script, script_of
from jtvm.runtime.alias import environment_with_alias
from jtvm.runtime.scripts import check_script


def add_to(commands: Commands) -> None:
    parser = add_command(
        commands,
        "run",
        "Run a script that was written for Jittor. In it, `import jittor` gives jtvm.",
        "\njtvm run train.py\njtvm run train.py --epochs 10",
        _run,
    )
    add_script(parser)


def _run(options: Options) -> None:
    script, args = script_of(options)
    check_script(script)
    # The script takes this process over, so its signals, tracebacks and status are Python's own.
    os.execve(sys.executable, [sys.executable, "--", str(script), *args], environment_with_alias())
