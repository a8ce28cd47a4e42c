"""`jtvm run`."""

from __future__ import annotations

import os
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

from jtvm.backends.ranks.job import job
from jtvm.cli.arguments import Commands, Options, add_command, add_script, script_of
from jtvm.runtime.alias import ALIAS_FOLDER, environment_with_alias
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
    if job.world is not None:
        _run_as_this_rank(script, args)
        return
    # The script takes this process over, so its signals, tracebacks and status are Python's own.
    os.execve(sys.executable, [sys.executable, "--", str(script), *args], environment_with_alias())


def _run_as_this_rank(script: Path, args: Sequence[str]) -> None:
    """A new program could not take this process's place among the ranks."""
    os.environ.update(environment_with_alias())
    sys.path[:1] = str(script.resolve().parent), ALIAS_FOLDER
    sys.argv = [str(script), *args]
    try:
        runpy.run_path(str(script), run_name="__main__")
    except (Exception, KeyboardInterrupt) as error:
        sys.excepthook(type(error), error, error.__traceback__)
