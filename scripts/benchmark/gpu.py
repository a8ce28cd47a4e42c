"""`--device cuda`: the training workloads on a GPU, beside PyTorch eager and torch.compile."""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from scripts.benchmark.agreement import CHECKED_STEPS, tolerance_for
from scripts.benchmark.arguments import count
from scripts.benchmark.contenders import (
    COMPILED,
    EAGER,
    GRAPHED,
    JAX,
    JIT,
    JTVM,
    OWN,
    Contender,
    contenders_for,
    installed,
)
from scripts.benchmark.kernel_profile import kernel_profile
from scripts.benchmark.machine import describe_machine
from scripts.benchmark.process import REPOSITORY, WorkerError, exit_status, save_record
from scripts.benchmark.report import training_report
from scripts.benchmark.summary import Target, targets_table
from scripts.benchmark.timing import Schedule
from scripts.benchmark.training import Caches, Entry, TrainingResult, measure_training
from scripts.benchmark.workloads import WORKLOADS, Setup, Workload

USUAL_WORKLOADS = ("resnet18", "gpt", "norm")
DTYPES = ("float32", "bfloat16")
# Enough to fill a large GPU, and to overflow its L2 cache.
BATCH_SIZES = {
    "resnet18": 256,
    "gpt": 128,
    "norm": 256,
    "tiny": 4096,
    "mlp": 8192,
    "mobilenet": 208,
    "unet": 80,
    "lstm": 304,
}
SCHEDULE = Schedule(rounds=4, round_seconds=0.25)
# By then jt.jit replays, and both frameworks have captured their CUDA graphs.
REHEARSED_STEPS = 6

LEGEND = f"""\
(2.00x) is a figure over plain jtvm's, so above 1 plain jtvm is faster or smaller.
Memory is the most that a framework's allocator held on the GPU during the timed steps.
Errors are relative, over {CHECKED_STEPS} steps: the worst loss, and the worst tensor's change.
"""


def _seconds(result: TrainingResult) -> float:
    return result.step.median


TARGETS = (
    Target("jit, eager", [JIT], [EAGER], _seconds, 1.2),
    Target("jit, compile", [JIT], [COMPILED, GRAPHED], _seconds),
    Target("plain, eager", [JTVM], [EAGER], _seconds, 1.2),
    Target("plain, compile", [JTVM], [COMPILED, GRAPHED], _seconds),
)
_OPTIONS = ("dtypes", "tf32", "batch_size", "peers_on_cpu")


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        f"with --device cuda, which runs {', '.join(USUAL_WORKLOADS)}"
    )
    group.add_argument("--dtypes", nargs="+", choices=DTYPES, help="(default: both)")
    group.add_argument("--tf32", action="store_true", help="allow TF32, on both sides")
    group.add_argument("--batch-size", type=count, metavar="N", help="for a smaller GPU")
    group.add_argument(
        "--peers-on-cpu",
        action="store_true",
        help="to check the results with a PyTorch that was built without CUDA",
    )


def given_option(arguments: argparse.Namespace) -> str | None:
    given = (name for name in _OPTIONS if getattr(arguments, name))
    return next((f"--{name.replace('_', '-')}" for name in given), None)


def settle_options(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    arguments.workloads = arguments.workloads or USUAL_WORKLOADS
    arguments.dtypes = arguments.dtypes or DTYPES
    if others := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"{others.pop()} runs on the CPU alone")
    # The default is a tuple.
    if JAX in arguments.peers and isinstance(arguments.peers, list):
        parser.error(f"{JAX} runs on the CPU alone")


def name_of_gpu() -> str:
    """Asked in another process, so that this one takes none of its memory."""
    program = "import jtvm as jt; print(jt.get_device('cuda').gpu.name)"
    command = [sys.executable, "-c", program]
    asked = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=False)
    if asked.returncode:
        sys.exit(asked.stderr.strip().rpartition("\n")[2])
    return asked.stdout.strip()


def _rehearse(workload: Workload, contender: Contender, caches: Caches) -> str | None:
    """Gives the error, if there is one."""
    try:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            entry = Entry(workload, contender, folder, caches)
            worker = entry.spawn(stack)
            entry.start(worker)
            worker.call("repeat_first_batch", REHEARSED_STEPS)
    except WorkerError as error:
        return str(error)
    return None


def rehearse(
    workloads: list[Workload], contenders: list[Contender], caches: Caches
) -> dict[tuple[Workload, Contender], str]:
    """Fills the compilers' caches, side by side. Gives the errors of those that cannot train."""
    pairs = [(workload, contender) for workload in workloads for contender in contenders]
    # Those that take longest go first.
    pairs.sort(key=lambda pair: pair[1].framework == EAGER)
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) * 3 // 4)) as pool:
        errors = pool.map(lambda pair: _rehearse(pair[0], pair[1], caches), pairs)
        return {pair: error for pair, error in zip(pairs, errors, strict=True) if error}


class Findings:
    """What has been measured. It is saved after each workload, in case time runs out."""

    def __init__(self, machine: dict[str, Any], json_file: Path | None, caches: Caches) -> None:
        self.json_file, self.caches = json_file, caches
        self.trained: dict[str, list[TrainingResult]] = {}
        self.profiles: list[str] = []
        self.failed: list[str] = []
        self.record: dict[str, Any] = {"machine": machine, "failed": self.failed}

    def measure(self, workload: Workload, contenders: list[Contender]) -> None:
        title, tolerance = title_of(workload), tolerance_for(workload)
        try:
            results = measure_training(workload, contenders, SCHEDULE, self.caches)
        except WorkerError as error:
            self.fail(workload, str(error))
            return
        self.trained[title] = results
        self.record[title] = {
            "batch_size": workload.batch_size,
            "setup": asdict(workload.setup),
            "tolerance": asdict(tolerance),
            "results": [asdict(result) for result in results],
        }
        save_record(self.json_file, self.record)
        print(training_report(title, results, tolerance), flush=True)
        if not all(result.agreement.agrees for result in results if result.agreement):
            self.fail(workload, "the results disagree")

    def profile(self, workload: Workload) -> None:
        if not self.json_file:
            return
        text, has_run = kernel_profile(workload, self.caches)
        self.profiles.append(f"{title_of(workload)}\n{text}")
        self.json_file.with_suffix(".profile.txt").write_text("\n".join(self.profiles))
        if not has_run:
            self.fail(workload, "it could not be profiled")

    def fail(self, workload: Workload, reason: str) -> None:
        self.failed.append(f"{title_of(workload)}: {reason}")
        save_record(self.json_file, self.record)
        print(f"{self.failed[-1]}\n", flush=True)


def title_of(workload: Workload) -> str:
    setup = workload.setup
    return f"{workload.name} {'tf32' if setup.allows_tf32 else setup.dtype}"


def _workloads(name: str, arguments: argparse.Namespace) -> list[Workload]:
    sized = replace(WORKLOADS[name], batch_size=arguments.batch_size or BATCH_SIZES[name])
    setups = (
        Setup("cuda", dtype, arguments.tf32 and dtype == "float32", arguments.peers_on_cpu)
        for dtype in dict.fromkeys(arguments.dtypes)
    )
    return [replace(sized, setup=setup) for setup in setups]


def main(arguments: argparse.Namespace) -> int:
    # The first peer is the one that the others are compared with.
    peers = installed([peer for peer in (EAGER, COMPILED) if peer in arguments.peers])
    frameworks = [*(() if arguments.peers_only else OWN), *peers, *[GRAPHED] * (COMPILED in peers)]
    if not frameworks:
        sys.exit("there is no framework to run")
    machine = describe_machine(frameworks, gpu=name_of_gpu())
    print(LEGEND, flush=True)
    caches = Caches.USUAL if arguments.caches is Caches.USUAL else Caches.WARM
    findings = Findings(machine, arguments.json and arguments.json.resolve(), caches)
    for name in dict.fromkeys(arguments.workloads):
        workloads = _workloads(name, arguments)
        contenders = contenders_for(frameworks, WORKLOADS[name].has_images)
        errors = rehearse(workloads, contenders, caches)
        for (workload, _), error in errors.items():
            findings.fail(workload, error)
        for workload in workloads:
            if able := [one for one in contenders if (workload, one) not in errors]:
                findings.measure(workload, able)
            if Contender(JTVM) in able:
                findings.profile(workload)

    if arguments.peers_on_cpu:
        print("The peers ran on the CPU, so the targets do not apply.")
    else:
        print(*targets_table(TARGETS, findings.trained), sep="\n")
    return exit_status(findings.failed)
