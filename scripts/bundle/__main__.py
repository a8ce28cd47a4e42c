"""Take the CUDA tests and the benchmark to a GPU machine with PyTorch and no network."""

import argparse
import math
import os
import signal
import sys
from pathlib import Path

from scripts.benchmark.arguments import count
from scripts.benchmark.process import REPOSITORY
from scripts.bundle.building import FOLDER, MOST_BYTES, BundleError, build
from scripts.bundle.parts import PARTS
from scripts.bundle.running import Choices, run


def minutes(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m scripts.bundle", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    builder = commands.add_parser(
        "build",
        help=f"pack TVM into {FOLDER}; with the checkout it must fit in {MOST_BYTES >> 20} MiB",
    )
    builder.add_argument("--python", default="3.12", metavar="X.Y", help="the GPU machine's (3.12)")
    builder.add_argument(
        "--tar", type=Path, metavar="FILE", help=f"also put the checkout and {FOLDER} in a .tar.gz"
    )

    runner = commands.add_parser("run", help="unpack, and run the tests and the benchmark")
    runner.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="in this order")
    runner.add_argument(
        "--out",
        type=Path,
        default=Path("gpu-results"),
        metavar="FOLDER",
        help="for logs, which are added to, and JSON (gpu-results)",
    )
    runner.add_argument(
        "--minutes", type=minutes, default=math.inf, help="stop then, and keep what is done"
    )
    runner.add_argument(
        "--jobs", type=count, default=os.cpu_count() or 1, help="test files at once (one a core)"
    )
    runner.add_argument(
        "--tests", nargs="+", default=(), metavar="FILE", help="to test and sanitize these alone"
    )
    runner.add_argument(
        "--benchmark",
        nargs=argparse.REMAINDER,
        default=(),
        help="all that follows goes to the benchmark, such as: -w gpt --dtypes bfloat16",
    )
    return parser.parse_args()


def main() -> int:
    given = parse_arguments()
    if given.command == "build":
        build(REPOSITORY, given.python, given.tar and given.tar.resolve())
        return 0
    seconds = 60 * given.minutes
    choices = Choices(given.parts, given.out, seconds, given.jobs, given.tests, given.benchmark)
    return 0 if run(REPOSITORY, choices) else 1


if __name__ == "__main__":
    # Under `timeout` too, the jobs are ended and their output is kept.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        sys.exit(main())
    except BundleError as error:
        sys.exit(str(error))
