"""`jtvm tune`."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from jtvm.cli.arguments import (
    Commands,
    Options,
    add_command,
    add_database,
    add_json,
    add_script,
    database_of,
    duration,
    script_of,
)
from jtvm.cli.model_steps import image_shape, model_name, model_step
from jtvm.cli.output import counted, note, one_line, print_json
from jtvm.cli.tune_bar import progress_bar
from jtvm.cli.tune_tables import outcomes_json, print_outcomes
from jtvm.runtime.collecting import collect_from_script, collect_from_step
from jtvm.runtime.scripts import check_script
from jtvm.tuner.database import database_path
from jtvm.tuner.tuning import Outcome, Tuning
from jtvm.tuner.uses import Task

_EXAMPLES = """
jtvm tune train.py --epochs 10
jtvm tune --budget 90s --db project.db train.py
jtvm tune --model resnet18 --input 16,3,128,128 --train
"""
_RESUMING = "Interrupted. Finished results are stored, and the same command goes on from them."


def add_to(commands: Commands) -> None:
    parser = add_command(
        commands,
        "tune",
        "Search for faster schedules of a program's kernels. The program runs for a few steps and "
        "is stopped. Winners go into the database, where its next run finds them. Ctrl-C keeps "
        "what is finished, and the same command goes on from there.",
        _EXAMPLES,
        _tune,
    )
    parser.add_argument(
        "--budget",
        type=duration,
        default="5m",
        metavar="TIME",
        help="how long to search, like 90s, 5m or 1.5h (default: %(default)s)",
    )
    add_database(parser)
    add_json(parser)
    parser.add_argument(
        "--model", type=model_name, metavar="NAME", help="a model of jtvm.models to tune"
    )
    parser.add_argument("--input", type=image_shape, metavar="N,C,H,W", help="the model's input")
    parser.add_argument(
        "--train", action="store_true", help="a training step of the model, with SGD and momentum"
    )
    add_script(parser)


def _tune(options: Options) -> None:
    database = database_of(options)
    is_usual = database.path == database_path().absolute()
    tuning, interrupted = None, False
    with _running_with(database.path):
        try:
            collect = _collector(options)
            database.check_writable()
            if sys.stderr.isatty():
                note("Running a few steps to collect the kernels...")
            tuning = Tuning(collect(), database)
            with progress_bar(options.budget, len(tuning.outcomes())) as report:
                tuning.run(options.budget, report)
        except KeyboardInterrupt:
            interrupted = True
    outcomes = tuning.outcomes() if tuning else []
    if options.json:
        facts = {"database": str(database.path), "interrupted": interrupted}
        print_json(facts | outcomes_json(outcomes))
    elif outcomes:
        print_outcomes(outcomes)
        print(one_line(_where_stored(outcomes, database.path, is_usual)))
    if interrupted:
        note(_RESUMING if tuning else "Interrupted before the search began.")
        raise KeyboardInterrupt


def _collector(options: Options) -> Callable[[], list[Task]]:
    """Mistakes are reported here, before anything is run or written."""
    if options.model:
        if options.script:
            options.parser.error(f"--model takes no script, but {options.script[0]!r} follows")
        if not options.input:
            options.parser.error("--model needs --input, like --input 16,3,128,128")
        step = model_step(options.model, options.input, options.train)
        return lambda: collect_from_step(step)
    if options.input or options.train:
        options.parser.error("--input and --train need --model; a script's options follow its name")
    if not options.script:
        options.parser.error("name a script, or a model with --model")
    script, arguments = script_of(options)
    check_script(script)
    return lambda: collect_from_script(script, arguments)


@contextlib.contextmanager
def _running_with(database: Path) -> Iterator[None]:
    previous = os.environ.get("JTVM_DB")
    os.environ["JTVM_DB"] = str(database)
    try:
        yield
    finally:
        os.environ.pop("JTVM_DB", None)
        if previous is not None:
            os.environ["JTVM_DB"] = previous


def _where_stored(outcomes: Sequence[Outcome], database: Path, is_usual: bool) -> str:
    tuned = sum(outcome.tuned is not None for outcome in outcomes)
    if not tuned:
        return "No candidate has beaten a default so far."
    stored = f"{database} holds a faster schedule for {counted(tuned, 'kernel')}."
    if is_usual:
        return f"{stored} The next run uses it."
    return f"{stored} Run with JTVM_DB={shlex.quote(str(database))} to use it."
