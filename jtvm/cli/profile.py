"""`jtvm profile`."""

from __future__ import annotations

import os
from pathlib import Path

from jtvm.cli.arguments import (
    Commands,
    Options,
    add_command,
    add_json,
    add_script,
    count,
    file_name,
    script_of,
)
from jtvm.cli.output import counted, note, print_json, print_table, seconds_text
from jtvm.errors import ScriptError
from jtvm.runtime.profile import KernelTimes
from jtvm.runtime.profiling import warn_of_untraced
from jtvm.runtime.script_profile import ScriptProfile, profile_script

_COLUMNS = (
    ">time",
    ">share",
    ">calls",
    ">per call",
    ">GFLOP/s",
    ">GB/s",
    "template",
    "kernel",
    "line",
)
_EXAMPLES = """
jtvm profile predict.py photo.png
jtvm profile --steps 20 train.py --epochs 10
jtvm profile --steps 5 --trace trace.json train.py
"""


def add_to(commands: Commands) -> None:
    parser = add_command(
        commands,
        "profile",
        "Run a script, and show where its kernels' time goes. Ctrl-C ends it early, with the "
        "table so far.",
        _EXAMPLES,
        _profile,
    )
    parser.add_argument(
        "--steps",
        type=count,
        metavar="N",
        help="report N steps after two that warm up, and stop the script there, or before it "
        "writes a file (default: the whole run)",
    )
    parser.add_argument("--trace", type=file_name, metavar="FILE", help="write a Chrome trace")
    add_json(parser)
    add_script(parser)


def _profile(options: Options) -> None:
    script, args = script_of(options)
    if options.trace:
        _check_trace(options, script)
    outcome = profile_script(script, args, options.steps, bool(options.trace), options.json)
    if outcome.failure:
        raise ScriptError(outcome.failure)
    report, steps = outcome.result
    if outcome.unwritten:
        note(f"jtvm: stopped {script} before it could write {outcome.unwritten}")
    if not report.kernels and not outcome.is_interrupted:
        raise ScriptError(f"{script} ran no kernel")
    if options.trace:
        with options.trace.open("w") as file:
            report.write_trace(file)
        warn_of_untraced(report)
    if options.json:
        seconds = sum(times.total for times in report.kernels) / 1e9
        kernels = list(map(_kernel_json, report.kernels))
        print_json({"steps": steps, "seconds": seconds, "kernels": kernels})
    elif report.kernels:
        _print(outcome.result)
    if outcome.is_interrupted:
        raise KeyboardInterrupt


def _check_trace(options: Options, script: Path) -> None:
    """Before the script runs, which may take hours."""
    trace: Path = options.trace
    if trace.resolve() == script.resolve():
        options.parser.error(f"--trace would overwrite the script {script}")
    is_writable = os.access(trace if trace.exists() else trace.parent, os.W_OK)
    if trace.is_dir() or not trace.parent.is_dir() or not is_writable:
        options.parser.error(f"--trace: cannot write the file {trace}")


def _print(profile: ScriptProfile) -> None:
    kernels = profile.report.kernels
    total = sum(times.total for times in kernels)
    print_table(_COLUMNS, [_row(times, total) for times in kernels])
    calls = counted(sum(times.calls for times in kernels), "call")
    summary = f"{seconds_text(total / 1e9)} in {calls} of {counted(len(kernels), 'kernel')}"
    if steps := profile.steps:
        summary += f" over {counted(steps, 'step')}: {seconds_text(total / 1e9 / steps)} a step"
    print(f"{summary}.")


def _rates(times: KernelTimes) -> tuple[float, float]:
    flops, read, written = times.work
    return times.per_second(flops) / 1e9, times.per_second(read + written) / 1e9


def _row(times: KernelTimes, total: int) -> list[object]:
    line = times.line.removeprefix(f"{Path.cwd()}{os.sep}")
    return [
        seconds_text(times.total / 1e9),
        f"{times.total / total:.1%}",
        times.calls,
        seconds_text(times.total / times.calls / 1e9),
        *(f"{rate:.1f}" for rate in _rates(times)),
        times.template,
        times.name,
        f"{line} and {len(times.lines) - 1} more" if len(times.lines) > 1 else line,
    ]


def _kernel_json(times: KernelTimes) -> dict[str, object]:
    gflops, gigabytes = _rates(times)
    return {
        "kernel": times.name,
        "operators": times.operators,
        "lines": [line for line, _ in times.lines.most_common()],
        "template": times.template,
        "config": dict(times.config),
        "origin": times.origin,
        "calls": times.calls,
        "seconds": times.total / 1e9,
        "shortest_seconds": times.shortest / 1e9,
        "longest_seconds": times.longest / 1e9,
        **times.work._asdict(),
        "gflops_per_second": gflops,
        "gb_per_second": gigabytes,
    }
