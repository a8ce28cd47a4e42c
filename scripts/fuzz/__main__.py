"""`python -m scripts.fuzz`: runs the programs of a range of seeds, and shrinks those that fail."""

import argparse
import functools
import multiprocessing
import os
import signal
import sys
import tempfile
import textwrap
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import jtvm as jt
from scripts.fuzz import corners, coverage, generating, trial
from scripts.fuzz.comparing import Verdict
from scripts.fuzz.isolation import DiedError, isolated
from scripts.fuzz.shrinking import shrunk
from scripts.fuzz.trial import Outcome


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m scripts.fuzz", description=__doc__)
    add = parser.add_argument
    add("--first", type=int, default=0, help="the first seed")
    add("--count", type=int, default=100, help="the number of programs")
    add("--seeds", type=int, nargs="+", help="these seeds, in place of a range")
    add("--corners", action="store_true", help="draw one operator and its gradients at a time")
    add("--minutes", type=float, default=float("inf"), help="start no program after this time")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="programs at a time")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--most-failures", type=int, default=1, help="stop after so many")
    add("--shrink-seconds", type=float, default=120, help="the time for shrinking each failure")
    add("--no-guards", action="store_true", help="leave out the runs between guard pages")
    add("--cache", help="a kernel cache to keep between runs; by default a temporary one")
    add("--show", action="store_true", help="print each program")
    add("--quiet", action="store_true", help="print no coverage")
    return parser.parse_args()


def _examine(arguments: argparse.Namespace, seed: int) -> tuple[Outcome, str]:
    """The outcome, and what to print."""
    generate = corners.generate if arguments.corners else generating.generate
    try:
        program = isolated(lambda: generate(seed, arguments.device))
    except DiedError as error:
        return Outcome(Verdict(str(error))), f"# seed {seed} FAILED as it was drawn: {error}"
    outcome = trial.run(program, is_guarded=not arguments.no_guards)
    if outcome.kind is None:
        return outcome, f"# seed {seed}: {program.machine}\n{program.text()}" * arguments.show
    run = functools.partial(trial.run, is_guarded=outcome.kind.startswith(trial.GUARDED))
    program = shrunk(program, lambda x: run(x).kind == outcome.kind, arguments.shrink_seconds)
    fault = run(program).verdict.fault or f"only at times, {outcome.verdict.fault}"
    heading = textwrap.indent(f"seed {seed} FAILED: {fault.strip()}\n{program.machine}", "# ")
    return outcome, f"{heading}\n{program.text()}"


def _fuzz(arguments: argparse.Namespace) -> int:
    seeds = arguments.seeds or range(arguments.first, arguments.first + arguments.count)
    start, met = time.monotonic(), Counter[coverage.Item]()
    done = failures = elements = excused = 0
    # Ctrl-C is for this process alone, which then reports what has run.
    deafen = functools.partial(signal.signal, signal.SIGINT, signal.SIG_IGN)
    stop = threading.Event()
    signal.signal(signal.SIGINT, lambda *_: stop.set())
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("fork"), deafen) as pool:
        for outcome, text in pool.map(functools.partial(_examine, arguments), seeds):
            done, failures = done + 1, failures + (outcome.kind is not None)
            elements += outcome.verdict.elements
            excused += outcome.verdict.excused
            met.update(outcome.met)
            if text:
                print(text, flush=True)
            if done % 500 == 0:
                print(f"# {failures} of {done} failed, up to seed {seeds[done - 1]}", flush=True)
            is_late = time.monotonic() - start > 60 * arguments.minutes
            if is_late or stop.is_set() or failures >= arguments.most_failures:
                break
        pool.shutdown(cancel_futures=True)
    for line in () if arguments.quiet else coverage.report(met, arguments.device):
        print(textwrap.fill(line, 100, subsequent_indent="  "))
    print(
        f"{done - failures} of {done} programs passed, from seed {seeds[0]} to {seeds[done - 1]}, "
        f"in {time.monotonic() - start:.0f} s. Of {elements:,} values, {excused:,} were further "
        "off than a few roundings, but no further than noise moves the answer."
    )
    return int(failures > 0)


def main() -> int:
    arguments = _arguments()
    with tempfile.TemporaryDirectory(prefix="jtvm-fuzz-") as folder:
        jt.flags.cache_path = arguments.cache or folder
        trial.prepare()
        return _fuzz(arguments)


if __name__ == "__main__":
    sys.exit(main())
