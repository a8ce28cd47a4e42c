"""Measures every contender on one training workload."""

import os
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from scripts.benchmark.agreement import CHECKED_STEPS, TOLERANCES, Agreement, Outcome, compare
from scripts.benchmark.contenders import JTVM, Contender
from scripts.benchmark.process import Worker
from scripts.benchmark.timing import Schedule, Timing, take_turns
from scripts.benchmark.workloads import Workload

FULL_CACHE_STARTS = 3
# For the peers, glibc keeps freed memory, as jemalloc or tcmalloc would.
# Otherwise every step faults its large tensors in again, which slows `norm` by a quarter. It can
# add as much to their peak memory. jtvm runs as its users get it.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}


@dataclass(frozen=True)
class FirstStep:
    """Seconds from the start of the process to the first loss."""

    empty_cache: float
    full_cache: float


@dataclass(frozen=True)
class TrainingResult:
    contender: Contender
    step: Timing
    first_step: FirstStep | None
    peak_bytes: int
    losses: list[float]
    agreement: Agreement | None  # None for the reference


def cache_environment(folder: Path) -> dict[str, str]:
    """Variables that put all of a framework's compiled code under `folder`."""
    return {
        "JTVM_HOME": str(folder / "jtvm"),
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
        "TMPDIR": str(folder),  # Inductor keeps its precompiled headers here, not in its cache
        "JAX_COMPILATION_CACHE_DIR": str(folder / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }


class Entry:
    """One contender's processes, with caches and results in a folder of its own."""

    def __init__(self, workload: Workload, contender: Contender, folder: Path, quick: bool) -> None:
        self.workload = workload
        self.contender = contender
        self.folder = folder
        self.environment = dict(os.environ)
        if contender.framework != JTVM:
            self.environment = KEEP_FREED_MEMORY | self.environment
        if not quick:
            self.environment |= cache_environment(folder)

    def start(self, stack: ExitStack) -> Worker:
        worker = Worker(str(self.contender), "scripts.benchmark.training_worker", self.environment)
        stack.enter_context(closing(worker))
        worker.call(
            "start", self.workload.name, self.contender.framework, self.contender.channels_last
        )
        return worker

    def seconds_to_first_loss(self) -> float:
        with ExitStack() as stack:
            began = time.perf_counter()
            self.start(stack).call("train_on", 0)
            return time.perf_counter() - began

    def time_first_step(self) -> FirstStep:
        empty = self.seconds_to_first_loss()
        full = statistics.median(self.seconds_to_first_loss() for _ in range(FULL_CACHE_STARTS))
        return FirstStep(empty, full)

    def train_checked_steps(self, worker: Worker) -> Outcome:
        losses = [worker.call("train_on", number) for number in range(CHECKED_STEPS)]
        saved = self.folder / "weights"
        saved.mkdir()
        worker.call("save_weights", str(saved))
        return Outcome(losses, {file.stem: np.load(file) for file in saved.iterdir()})


def measure_training(
    workload: Workload, contenders: list[Contender], schedule: Schedule, quick: bool
) -> list[TrainingResult]:
    """With `quick`, the user's own caches are used and the first step is not timed."""
    first_steps, workers, outcomes = [], [], []
    with ExitStack() as stack:
        for contender in tqdm(contenders, desc=workload.name, leave=False, disable=None):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            entry = Entry(workload, contender, folder, quick)
            first_steps.append(None if quick else entry.time_first_step())
            # The process that is checked is the one that is timed.
            worker = entry.start(stack)
            outcomes.append(entry.train_checked_steps(worker))
            worker.call("prepare_timing")
            workers.append(worker)
        timings = take_turns(workers, schedule)
        peaks = [worker.call("peak_memory") for worker in workers]

    losses = [outcome.losses for outcome in outcomes]
    agreements = _compare_with_first_peer(workload, contenders, outcomes)
    rows = zip(contenders, timings, first_steps, peaks, losses, agreements, strict=True)
    return [TrainingResult(*row) for row in rows]


def _compare_with_first_peer(
    workload: Workload, contenders: list[Contender], outcomes: list[Outcome]
) -> list[Agreement | None]:
    peers = (place for place, contender in enumerate(contenders) if contender.framework != JTVM)
    reference = outcomes[next(peers, 0)]
    initial, tolerance = workload.weights(), TOLERANCES[workload.name]
    return [
        None if outcome is reference else compare(outcome, reference, initial, tolerance)
        for outcome in outcomes
    ]
