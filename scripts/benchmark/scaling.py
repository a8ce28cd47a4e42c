"""How memory, planning and step time grow with the batch and with the depth, beside PyTorch."""

import argparse
import math
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import Any

from scripts.benchmark.agreement import TOLERANCES
from scripts.benchmark.arguments import count
from scripts.benchmark.contenders import EAGER, JTVM, Contender, installed
from scripts.benchmark.machine import describe_machine, warm_environment
from scripts.benchmark.process import Worker, exit_status, run_command, save_record, start_worker
from scripts.benchmark.tables import number, table, verdict
from scripts.benchmark.timing import Schedule, take_turns
from scripts.benchmark.workloads import WORKLOADS

# The batch and the depth that are multiplied.
BASES = {"mlp": (128, 2), "gpt": (4, 2), "mobilenet": (13, 2)}
ROUND_SECONDS = 0.3
# Ten times the size may cost twelve times as much.
ALLOWANCE = 1.2
LEGEND = """\
Memory is the peak, less that of a process that has trained `tiny`. Planning is the first step on a
full kernel cache, less a later step. (2.00x) is the growth over the first row."""


@dataclass(frozen=True)
class Cost:
    first_loss: float
    memory_mib: float
    planning_ms: float
    step_ms: float


@dataclass(frozen=True)
class Row:
    batch: int
    depth: int
    jtvm: Cost
    torch: Cost


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m scripts.benchmark.scaling", description=__doc__)
    parser.add_argument("-w", "--workloads", nargs="+", choices=BASES, default=BASES)
    parser.add_argument("--factor", type=count, default=10)
    parser.add_argument("--rounds", type=count, default=3)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    return parser.parse_args()


def measure(name: str, factor: int, rounds: int) -> list[Row]:
    """The base, the larger batch, and the larger depth. All of them take turns."""
    batch, depth = BASES[name]
    sizes = [(batch, depth), (batch * factor, depth), (batch, depth * factor)]
    own, peer = Contender(JTVM), Contender(EAGER, WORKLOADS[name].has_images)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def start(within: ExitStack, contender: Contender, size: tuple[int, int]) -> Worker:
            environment = warm_environment(contender.framework, scratch)
            module = "scripts.benchmark.scaling_worker"
            worker = start_worker(within, str(contender), module, environment)
            worker.call("start", *astuple(contender), name, *size)
            return worker

        for size in sizes:
            with ExitStack() as filling_the_cache:
                start(filling_the_cache, own, size).call("first_step")
        workers = [start(stack, contender, size) for size in sizes for contender in (own, peer)]
        firsts = [worker.call("first_step") for worker in workers]
        timings = take_turns(workers, Schedule(rounds, ROUND_SECONDS))
        costs = [
            Cost(
                loss, worker.call("memory") / 2**20, (first - step.median) * 1e3, step.median * 1e3
            )
            for worker, (loss, first), step in zip(workers, firsts, timings, strict=True)
        ]
    return [Row(*size, *costs[2 * n : 2 * n + 2]) for n, size in enumerate(sizes)]


def agrees(name: str, row: Row) -> bool:
    return math.isclose(row.jtvm.first_loss, row.torch.first_loss, rel_tol=TOLERANCES[name].loss)


def _grown(value: float, base: float, most: float = math.inf) -> str:
    if base <= 0:
        return number(value)
    return f"{number(value)} ({verdict(value / base, value / base <= most)})"


def report(name: str, rows: list[Row], factor: int) -> str:
    base, most = rows[0], ALLOWANCE * factor
    lines = [[name, "MiB", "planning ms", "step ms", "torch MiB", "torch step ms", "first loss"]]
    for row in rows:
        slowest = max(most, row.torch.step_ms / base.torch.step_ms)
        lines.append(
            [
                f"batch {row.batch}, depth {row.depth}",
                _grown(row.jtvm.memory_mib, base.jtvm.memory_mib, most),
                _grown(row.jtvm.planning_ms, base.jtvm.planning_ms, most),
                _grown(row.jtvm.step_ms, base.jtvm.step_ms, slowest),
                _grown(row.torch.memory_mib, base.torch.memory_mib),
                _grown(row.torch.step_ms, base.torch.step_ms),
                "agrees" if agrees(name, row) else "DISAGREES",
            ]
        )
    return "\n".join(["", *table(lines)])


def main() -> int:
    arguments = parse_arguments()
    if not installed([EAGER]):
        sys.exit("there is no peer to compare with")
    record: dict[str, Any] = {"machine": describe_machine([EAGER])}
    print(LEGEND, flush=True)
    failed = []
    for name in arguments.workloads:
        rows = measure(name, arguments.factor, arguments.rounds)
        print(report(name, rows, arguments.factor), flush=True)
        record[name] = list(map(asdict, rows))
        save_record(arguments.json, record)
        if not all(agrees(name, row) for row in rows):
            failed.append(name)
    return exit_status(failed)


if __name__ == "__main__":
    run_command(main)
