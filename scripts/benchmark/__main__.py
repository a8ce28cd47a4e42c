"""Benchmark jtvm beside each peer that is installed. Fails if their results disagree."""

import argparse
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from scripts.benchmark import gpu, layouts
from scripts.benchmark.agreement import TOLERANCES
from scripts.benchmark.contenders import JTVM, OWN, PEERS, contenders_for, installed
from scripts.benchmark.machine import describe_machine
from scripts.benchmark.matmul import NUMPY, measure_matmul
from scripts.benchmark.process import WorkerError, exit_status, save_record
from scripts.benchmark.report import LEGEND, matmul_report, training_report
from scripts.benchmark.summary import summary
from scripts.benchmark.timing import Schedule
from scripts.benchmark.training import Caches, TrainingResult, measure_training
from scripts.benchmark.workloads import WORKLOADS

MATMUL = "matmul"
FULL = Schedule(rounds=8, round_seconds=0.5)
QUICK = Schedule(rounds=3, round_seconds=0.3)
# A product takes milliseconds and the two rivals are close, so they take many short turns.
FULL_MATMUL = Schedule(rounds=60, round_seconds=0.15)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m scripts.benchmark", description=__doc__)
    workloads = [*WORKLOADS, MATMUL]
    parser.add_argument("-w", "--workloads", nargs="+", choices=workloads)
    parser.add_argument("-p", "--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--peers-only", action="store_true", help="leave jtvm out")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument(
        "-q",
        "--quick",
        dest="caches",
        action="store_const",
        const=Caches.USUAL,
        help="fewer rounds, the user's own caches, and no time to first step",
    )
    modes.add_argument(
        "-s",
        "--steps-only",
        dest="caches",
        action="store_const",
        const=Caches.WARM,
        help="as --quick, but untuned, with the peers' caches kept between runs, and without a "
        "layout that was clearly slower in an earlier one",
    )
    parser.set_defaults(caches=Caches.COLD)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    gpu.add_options(parser)
    arguments = parser.parse_args()
    if arguments.device == "cuda":
        gpu.settle_options(parser, arguments)
    elif option := gpu.given_option(arguments):
        parser.error(f"{option} needs --device cuda")
    arguments.workloads = arguments.workloads or workloads
    return arguments


def train(
    name: str, frameworks: list[str], caches: Caches, machine: dict[str, Any]
) -> list[TrainingResult]:
    workload = WORKLOADS[name]
    contenders = contenders_for(frameworks, workload.has_images)
    if caches is Caches.WARM:
        for slower in [one for one in contenders if layouts.was_slower(machine, name, one)]:
            print(f"{slower} is skipped: its other layout was faster on {name} in an earlier run")
            contenders.remove(slower)
    results = measure_training(
        workload, contenders, FULL if caches is Caches.COLD else QUICK, caches
    )
    if caches is Caches.WARM:
        layouts.note_slower(machine, name, results)
    return results


def main() -> int:
    arguments = parse_arguments()
    if arguments.device == "cuda":
        return gpu.main(arguments)
    frameworks = [*(() if arguments.peers_only else OWN), *installed(arguments.peers)]
    if not frameworks and arguments.workloads != [MATMUL]:
        sys.exit("there is no framework to run")

    machine = describe_machine(frameworks)
    print(LEGEND, flush=True)
    record: dict[str, Any] = {"machine": machine}
    trained, failed = {}, []
    for name in arguments.workloads:
        try:
            if name == MATMUL:
                libraries = [NUMPY] if arguments.peers_only else [JTVM, NUMPY]
                is_full = arguments.caches is Caches.COLD
                products = measure_matmul(libraries, FULL_MATMUL if is_full else QUICK)
                record[name] = [asdict(product) for product in products]
                agreed = all(product.agrees for product in products)
                print(matmul_report(products), flush=True)
            else:
                trained[name] = results = train(name, frameworks, arguments.caches, machine)
                record[name] = [asdict(result) for result in results]
                agreed = all(result.agreement.agrees for result in results if result.agreement)
                print(training_report(name, results, TOLERANCES[name]), flush=True)
        except WorkerError as error:
            print(f"{name}: {error}\n", flush=True)
            agreed = False
        if not agreed:
            failed.append(name)
        save_record(arguments.json, record)

    print(summary(trained), end="")
    return exit_status(failed)


if __name__ == "__main__":
    sys.exit(main())
