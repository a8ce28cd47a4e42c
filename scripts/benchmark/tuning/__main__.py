"""Benchmark the tuner: on each workload's step, and on single kernels beside MetaSchedule."""

import argparse
import sys
import tempfile
from pathlib import Path

from scripts.benchmark.process import WorkerError, exit_status
from scripts.benchmark.tuning.comparisons import Budgets, compare_kernels, compare_steps
from scripts.benchmark.tuning.problems import PROBLEMS
from scripts.benchmark.workloads import WORKLOADS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m scripts.benchmark.tuning", description=__doc__)
    names = [*WORKLOADS, *PROBLEMS]
    parser.add_argument("-w", "--workloads", nargs="+", choices=names, default=names)
    parser.add_argument("--no-poor", action="store_true", help="skip the start from poor configs")
    parser.add_argument("--padded", action="store_true", help="pad MetaSchedule's columns for it")
    parser.add_argument("--scale", type=float, default=1, help="multiply every budget by this")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    budgets = Budgets(*(seconds * arguments.scale for seconds in vars(Budgets()).values()))
    failed = []
    for name in arguments.workloads:
        with tempfile.TemporaryDirectory() as folder:
            try:
                if name in PROBLEMS:
                    agreed = compare_kernels(name, Path(folder), budgets, arguments.padded)
                else:
                    agreed = compare_steps(name, Path(folder), budgets, not arguments.no_poor)
            except WorkerError as error:
                print(f"  {error}")
                agreed = False
        sys.stdout.flush()
        if not agreed:
            failed.append(name)
    return exit_status(failed)


if __name__ == "__main__":
    sys.exit(main())
