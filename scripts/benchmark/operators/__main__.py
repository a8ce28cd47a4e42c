"""Time single operators, forward and backward, in jtvm and its peers. Fails if they disagree."""

import argparse
import itertools
import re
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

from scripts.benchmark.arguments import count
from scripts.benchmark.contenders import EAGER, JAX, JTVM, installed
from scripts.benchmark.machine import describe_machine, warm_environment
from scripts.benchmark.matmul import NUMPY
from scripts.benchmark.operators.cases import CASES
from scripts.benchmark.process import (
    Worker,
    exit_status,
    run_command,
    save_record,
    start_worker,
)
from scripts.benchmark.tables import number, quartiles, table
from scripts.benchmark.timing import SETTLE_SECONDS, Timing

MODULE = "scripts.benchmark.operators"
SECONDS_PER_TURN = 0.03
TOLERANCE = 1e-4  # of the largest element, against PyTorch's
LEAST_SPEED = 0.7
SHORTEST_SECONDS = 100e-6
LEGEND = "Microseconds: the median, and the quartiles. Speed is PyTorch's median over jtvm's."


@dataclass(frozen=True)
class Result:
    """By library. One that lacks the operator has no entry."""

    label: str
    timings: dict[str, Timing]
    errors: dict[str, float]

    @property
    def speed(self) -> float:
        return self.timings[EAGER].median / self.timings[JTVM].median

    @property
    def is_slow(self) -> bool:
        return self.speed < LEAST_SPEED and self.timings[JTVM].median > SHORTEST_SECONDS

    @property
    def disagreeing(self) -> list[str]:
        return [library for library, error in self.errors.items() if error > TOLERANCE]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(f"python -m {MODULE}", description=__doc__)
    parser.add_argument(
        "patterns",
        nargs="*",
        metavar="NAME",
        help="only the cases whose group or name has a word that starts with one of these",
    )
    parser.add_argument(
        "-p",
        "--peers",
        nargs="*",
        choices=(EAGER, NUMPY, JAX),
        default=(NUMPY, JAX),
        help="PyTorch always runs, as the reference",
    )
    parser.add_argument("--rounds", type=count, default=4)
    parser.add_argument("--list", action="store_true", help="print the cases and run none")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    return parser.parse_args()


def matching(patterns: list[str]) -> list[str]:
    wanted = re.compile("|".join(rf"\b{re.escape(pattern)}" for pattern in patterns))
    return [name for name, case in CASES.items() if wanted.search(f"{case.group} {name}")]


def measure(workers: dict[str, Worker], names: list[str], rounds: int) -> list[Result]:
    """The libraries take turns, and each runs all of these cases in a turn."""
    for library, worker in workers.items():
        worker.call("prepare", library, names)
    with tempfile.TemporaryDirectory() as folder:
        workers[EAGER].call("save_results", folder)
        errors = {library: worker.call("errors", folder) for library, worker in workers.items()}
    samples: dict[tuple[str, str], list[float]] = defaultdict(list)
    for _ in range(rounds):
        for library, worker in workers.items():
            time.sleep(SETTLE_SECONDS)
            for label, seconds in worker.call("time_each", SECONDS_PER_TURN).items():
                samples[library, label] += seconds
    return [
        Result(
            label,
            {name: Timing.of(samples[name, label]) for name in workers if label in errors[name]},
            {name: errors[name][label] for name in workers if label in errors[name]},
        )
        for label in errors[EAGER]
    ]


def _cell(timing: Timing | None) -> str:
    return f"{number(timing.median * 1e6)} ({quartiles(timing, 1e6)})" if timing else "-"


def report(title: str, libraries: list[str], results: list[Result]) -> str:
    rows = [[title, *libraries, "speed", f"error <= {TOLERANCE:.0e}"]]
    for result in results:
        cells = [_cell(result.timings.get(library)) for library in libraries]
        check = [f"{result.errors[JTVM]:.1e}", *(f"{n} DISAGREES" for n in result.disagreeing)]
        rows.append([result.label, *cells, f"{result.speed:.2f}x", " ".join(check)])
    return "\n".join(["", *table(rows)])


def closing_list(results: list[Result]) -> str:
    slow = sorted((result for result in results if result.is_slow), key=lambda one: one.speed)
    title = (
        f"{len(slow)} of {len(results)} are under {LEAST_SPEED}x PyTorch, "
        f"at over {SHORTEST_SECONDS * 1e6:.0f} microseconds"
    )
    return report(title, [JTVM, EAGER], slow) if slow else f"\n{title}"


def main() -> int:
    arguments = parse_arguments()
    names = matching(arguments.patterns)
    if not names:
        sys.exit(f"no case matches {', '.join(arguments.patterns)}; --list names them all")
    if arguments.list:
        print(*(f"{CASES[name].group} {name}" for name in names), sep="\n")
        return 0
    libraries = [JTVM, *installed([EAGER, *arguments.peers])]
    if EAGER not in libraries:
        sys.exit("PyTorch is needed as the reference")
    machine = describe_machine(libraries)
    print(LEGEND, flush=True)
    results: list[Result] = []
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workers = {
            name: start_worker(stack, name, f"{MODULE}.worker", warm_environment(name, scratch))
            for name in libraries
        }
        for group, members in itertools.groupby(names, lambda name: CASES[name].group):
            measured = measure(workers, list(members), arguments.rounds)
            print(report(group, libraries, measured), flush=True)
            results += measured
    print(closing_list(results))
    save_record(arguments.json, {"machine": machine, "operators": list(map(asdict, results))})
    return exit_status([result.label for result in results if result.disagreeing])


if __name__ == "__main__":
    run_command(main)
