"""Benchmark jtvm beside each peer that is installed. Fails if their results disagree."""

import argparse
import json
import os
import platform
import sys
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from scripts.benchmark.contenders import JTVM, PACKAGES, contenders_for, is_installed
from scripts.benchmark.matmul import NUMPY, measure_matmul
from scripts.benchmark.process import WorkerError
from scripts.benchmark.report import LEGEND, matmul_report, training_report
from scripts.benchmark.timing import Schedule
from scripts.benchmark.training import measure_training
from scripts.benchmark.workloads import WORKLOADS

MATMUL = "matmul"
FULL = Schedule(rounds=8, round_seconds=0.5)
QUICK = Schedule(rounds=3, round_seconds=0.3)
# A product takes milliseconds and the two rivals are close, so they take many short turns.
FULL_MATMUL = Schedule(rounds=60, round_seconds=0.15)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m scripts.benchmark", description=__doc__)
    workloads = [*WORKLOADS, MATMUL]
    peers = [framework for framework in PACKAGES if framework != JTVM]
    parser.add_argument("-w", "--workloads", nargs="+", choices=workloads, default=workloads)
    parser.add_argument("-p", "--peers", nargs="*", choices=peers, default=peers)
    parser.add_argument("--peers-only", action="store_true", help="leave jtvm out")
    parser.add_argument(
        "-q",
        "--quick",
        action="store_true",
        help="fewer rounds, the user's own caches, and no time to first step",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    return parser.parse_args()


def describe_machine(frameworks: list[str]) -> dict[str, Any]:
    cpu, cores = platform.processor(), os.cpu_count()
    if sys.platform == "linux":
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
        cpu, cores = next(names, platform.machine()), len(os.sched_getaffinity(0))
    packages = [NUMPY, *(PACKAGES[framework] for framework in frameworks if framework != JTVM)]
    return {"cpu": cpu, "cores": cores} | {name: metadata.version(name) for name in packages}


def main() -> int:
    arguments = parse_arguments()
    schedule = QUICK if arguments.quick else FULL
    own = [] if arguments.peers_only else [JTVM]
    frameworks = list(own)
    for peer in dict.fromkeys(arguments.peers):
        if is_installed(peer):
            frameworks.append(peer)
        else:
            print(f"{peer} is skipped: {PACKAGES[peer]} is not installed")
    if not frameworks and arguments.workloads != [MATMUL]:
        sys.exit("there is no framework to run")

    machine = describe_machine(frameworks)
    print(", ".join(f"{key} {value}" for key, value in machine.items()))
    print(LEGEND, flush=True)
    record: dict[str, Any] = {"machine": machine}
    failed = []
    for name in arguments.workloads:
        try:
            if name == MATMUL:
                products = measure_matmul([*own, NUMPY], QUICK if arguments.quick else FULL_MATMUL)
                record[name] = [asdict(product) for product in products]
                agreed = all(product.agrees for product in products)
                print(matmul_report(products), flush=True)
            else:
                contenders = contenders_for(WORKLOADS[name], frameworks)
                results = measure_training(WORKLOADS[name], contenders, schedule, arguments.quick)
                record[name] = [asdict(result) for result in results]
                agreed = all(result.agreement.agrees for result in results if result.agreement)
                print(training_report(name, results), flush=True)
        except WorkerError as error:
            print(f"{name}: {error}\n", flush=True)
            agreed = False
        if not agreed:
            failed.append(name)

    if arguments.json:
        arguments.json.write_text(json.dumps(record, indent=2) + "\n")
    if failed:
        print(f"FAILED: {', '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
