"""Train on one rank and on several, each with one core and the same batch size, beside PyTorch's
DistributedDataParallel on gloo."""

import argparse
import math
import os
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

from scripts.benchmark import tables
from scripts.benchmark.arguments import count
from scripts.benchmark.contenders import EAGER, JIT, JTVM, Contender, contenders_for, installed
from scripts.benchmark.machine import describe_machine, warm_environment
from scripts.benchmark.process import Worker, exit_status, run_command, save_record
from scripts.benchmark.ranks.namespaces import OVER_THE_CABLE, bytes_sent, two_namespaces
from scripts.benchmark.timing import SETTLE_SECONDS, Timing
from scripts.benchmark.workloads import WORKLOADS

WORKER = [sys.executable, "-m", "scripts.benchmark.ranks.worker"]
# They compile and record. Their losses are compared.
FIRST_STEPS = 5
LOSS_TOLERANCE = 2e-3
# The part of each further rank's speed that must be left.
WANTED_EFFICIENCY = 0.85


@dataclass
class Entry:
    contender: Contender
    ranks: int
    syncs_norms: bool = False
    losses: list[float] = field(default_factory=list)
    rounds: list[list[float]] = field(default_factory=list)

    def __str__(self) -> str:
        norms = ", synced norms" if self.syncs_norms else ""
        return f"{self.contender} on {self.ranks}{norms}"

    @property
    def timing(self) -> Timing:
        return Timing.of([seconds for turn in self.rounds for seconds in turn])

    def throughput_over(self, other: "Entry") -> float:
        """The median over the rounds, in each of which both met much the same machine."""
        times = zip(*(map(statistics.median, each.rounds) for each in (self, other)), strict=True)
        ratios: list[float] = [theirs / own for own, theirs in times]
        return self.ranks / other.ranks * statistics.median(ratios)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m scripts.benchmark.ranks", description=__doc__)
    parser.add_argument("-w", "--workload", choices=WORKLOADS, default="resnet18")
    parser.add_argument("-n", "--ranks", type=count, default=2, help="default: 2")
    parser.add_argument("--rounds", type=count, default=9, help="default: 9")
    parser.add_argument("--steps", type=count, default=2, help="in a round; default: 2")
    parser.add_argument("--no-peers", action="store_true", help="leave PyTorch out")
    parser.add_argument(
        "--namespaces", action="store_true", help="put two ranks in network namespaces, over TCP"
    )
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    arguments = parser.parse_args()
    if sys.platform != "linux" or not 2 <= arguments.ranks <= len(os.sched_getaffinity(0)):
        parser.error("it takes Linux, at least two ranks, and a core for each")
    if arguments.namespaces and (arguments.ranks != 2 or os.geteuid() or not shutil.which("ip")):
        parser.error("--namespaces takes two ranks, root, and the program ip")
    if arguments.rounds * arguments.steps < 2:
        parser.error("it takes at least two timed steps")
    return arguments


def command_for(ranks: int, namespaces: list[str]) -> list[str]:
    beside_python = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    mpiexec = shutil.which("mpiexec", path=beside_python)
    if mpiexec is None:
        sys.exit('there is no mpiexec; pip install ".[mpi]"')
    if ranks == 1 or not namespaces:
        return [mpiexec, "-n", str(ranks), *WORKER]
    first, second = (["-n", "1", "ip", "netns", "exec", name, *WORKER] for name in namespaces)
    return [mpiexec, *first, ":", *second]


def entries_for(arguments: argparse.Namespace) -> list[Entry]:
    workload, ranks = WORKLOADS[arguments.workload], arguments.ranks
    entries = [Entry(Contender(name), n) for name in (JTVM, JIT) for n in (1, ranks)]
    if any("running_mean" in name for name in workload.weights()):
        entries.append(Entry(Contender(JIT), ranks, syncs_norms=True))
    peers = contenders_for([] if arguments.no_peers else installed([EAGER]), workload.has_images)
    return entries + [Entry(peer, n) for peer in peers for n in (1, ranks)]


def measure(arguments: argparse.Namespace, entries: list[Entry]) -> None:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        namespaces = two_namespaces(stack) if arguments.namespaces else []
        workers = []
        for entry in entries:
            contender, command = entry.contender, command_for(entry.ranks, namespaces)
            environment = warm_environment(contender.framework, scratch)
            environment.setdefault("GLOO_SOCKET_IFNAME", "lo")
            environment |= OVER_THE_CABLE if namespaces and entry.ranks > 1 else {}
            environment.pop("JTVM_NUM_THREADS", None)
            worker = stack.enter_context(closing(Worker(str(entry), command, environment)))
            settings = contender.framework, contender.channels_last, entry.syncs_norms
            worker.call("everywhere", "start", arguments.workload, *settings, str(scratch))
            entry.losses = [loss for loss, _ in worker.call("everywhere", "train", FIRST_STEPS)]
            workers.append(worker)
        for _ in range(arguments.rounds):
            for entry, worker in zip(entries, workers, strict=True):
                time.sleep(SETTLE_SECONDS)
                # The first step fills the caches, and the ranks do not start it together.
                _, *steps = worker.call("everywhere", "train", 1 + arguments.steps)
                entry.rounds.append([seconds for _, seconds in steps])
        if namespaces:
            print(f"the first rank sent {bytes_sent(namespaces[0]) / 2**20:,.0f} MiB by the cable")


def report(entries: list[Entry]) -> None:
    alone = {entry.contender: entry for entry in entries if entry.ranks == 1}
    peers = [entry for entry in entries if entry.contender.is_peer and entry.ranks > 1]
    best_peer = min(peers, key=lambda entry: entry.timing.median, default=None)
    rows = [["", "step, ms", "quartiles", "samples over one rank's", "over the best DDP's"]]
    for entry in entries:
        gain = lead = ""
        if entry.ranks > 1:
            ratio = entry.throughput_over(alone[entry.contender])
            is_met = entry.contender.is_peer or ratio >= WANTED_EFFICIENCY * entry.ranks
            gain = tables.verdict(ratio, is_met)
        if best_peer and entry.ranks > 1 and not entry.contender.is_peer:
            ratio = entry.throughput_over(best_peer)
            lead = tables.verdict(ratio, ratio > 1)
        median = tables.number(entry.timing.median * 1e3)
        rows.append([str(entry), median, tables.quartiles(entry.timing), gain, lead])
    print("\n".join(tables.table(rows)))


def disagreements(entries: list[Entry]) -> list[str]:
    """Each is compared with the last that trains the same model on as many ranks."""
    references = {(entry.ranks, entry.syncs_norms): entry for entry in entries}
    failed = []
    for entry in entries:
        other = references[entry.ranks, entry.syncs_norms]
        pairs = zip(entry.losses, other.losses, strict=True)
        if not all(math.isclose(a, b, rel_tol=LOSS_TOLERANCE) for a, b in pairs):
            failed.append(f"the losses of {entry}, {entry.losses}, are not {other.losses}")
    return failed


def main() -> int:
    arguments = parse_arguments()
    entries = entries_for(arguments)
    frameworks = dict.fromkeys(entry.contender.framework for entry in entries)
    machine = describe_machine(frameworks, workload=arguments.workload)
    measure(arguments, entries)
    report(entries)
    record = {str(entry): {"losses": entry.losses, "seconds": entry.rounds} for entry in entries}
    save_record(arguments.json, {"machine": machine, "entries": record})
    return exit_status(disagreements(entries))


if __name__ == "__main__":
    run_command(main)
