"""Time ResNet inference in jtvm beside each peer that is installed. Fails if they disagree."""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from scripts.benchmark.agreement import largest_error
from scripts.benchmark.arguments import count
from scripts.benchmark.contenders import OWN, PEERS, Contender, contenders_for, installed
from scripts.benchmark.inference.networks import NETWORKS
from scripts.benchmark.machine import describe_machine, warm_environment
from scripts.benchmark.process import Worker, exit_status, run_command, save_record, start_worker
from scripts.benchmark.tables import number, quartiles, table, verdict
from scripts.benchmark.timing import Schedule, Timing, take_turns

MODULE = "scripts.benchmark.inference"
ROUND_SECONDS = 0.4
TOLERANCE = 2e-5  # of the largest score, against the first peer's
LEAST_SPEEDUP = 1.2


@dataclass(frozen=True)
class Result:
    contender: Contender
    call: Timing
    error: float


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(f"python -m {MODULE}", description=__doc__)
    parser.add_argument("-n", "--networks", nargs="+", choices=NETWORKS, default=NETWORKS)
    parser.add_argument("-b", "--batches", nargs="+", type=count, default=[1, 16])
    parser.add_argument("-p", "--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--size", type=count, default=224, help="the images' height and width")
    parser.add_argument("--rounds", type=count, default=5)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    return parser.parse_args()


def measure(
    workers: dict[Contender, Worker], network: str, batch: int, size: int, rounds: int
) -> list[Result]:
    scores = {
        contender: np.array(worker.call("prepare", *astuple(contender), network, batch, size))
        for contender, worker in workers.items()
    }
    reference = next(values for contender, values in scores.items() if contender.is_peer)
    timings = take_turns(list(workers.values()), Schedule(rounds, ROUND_SECONDS))
    return [
        Result(contender, timing, largest_error(values, reference))
        for (contender, values), timing in zip(scores.items(), timings, strict=True)
    ]


def report(title: str, results: list[Result]) -> str:
    fastest = min(result.call.median for result in results if result.contender.is_peer)
    speed = f"speed over the fastest peer's >= {LEAST_SPEEDUP}x"
    rows = [[title, "quartiles ms", "median ms", speed, f"error <= {TOLERANCE:.0e}"]]
    for result in results:
        ratio = fastest / result.call.median
        rows.append(
            [
                str(result.contender),
                quartiles(result.call),
                number(result.call.median * 1e3),
                verdict(ratio, result.contender.is_peer or ratio >= LEAST_SPEEDUP),
                f"{result.error:.1e}" + ("" if result.error <= TOLERANCE else " DISAGREES"),
            ]
        )
    return "\n".join(["", *table(rows)])


def main() -> int:
    arguments = parse_arguments()
    peers = installed(arguments.peers)
    if not peers:
        sys.exit("there is no peer to compare with")
    record: dict[str, Any] = {"machine": describe_machine(peers)}
    failed = []
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workers = {
            one: start_worker(
                stack, str(one), f"{MODULE}.worker", warm_environment(one.framework, scratch)
            )
            for one in contenders_for([*OWN, *peers], has_images=True)
        }
        for network in arguments.networks:
            for batch in arguments.batches:
                title = f"{network}, batch {batch}"
                results = measure(workers, network, batch, arguments.size, arguments.rounds)
                print(report(title, results), flush=True)
                record[title] = list(map(asdict, results))
                save_record(arguments.json, record)
                if any(result.error > TOLERANCE for result in results):
                    failed.append(title)
    return exit_status(failed)


if __name__ == "__main__":
    run_command(main)
