"""Measures every contender on one training workload."""

import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import astuple, dataclass, replace
from enum import Enum, auto
from pathlib import Path

import numpy as np
from tqdm import tqdm

from scripts.benchmark.agreement import (
    CHECKED_STEPS,
    Agreement,
    Outcome,
    compare,
    initial_state,
    tolerance_for,
)
from scripts.benchmark.contenders import Contender
from scripts.benchmark.machine import cold_environment, usual_environment, warm_environment
from scripts.benchmark.process import Worker, start_worker
from scripts.benchmark.timing import Schedule, Timing, take_turns
from scripts.benchmark.workloads import Workload

FULL_CACHE_STARTS = 3
# Starts that are not timed. Imports take most of one, on a single core.
STARTED_AT_ONCE = 2


class Caches(Enum):
    """Where compiled code is found. Only with cold caches is the first step timed."""

    COLD = auto()
    WARM = auto()
    USUAL = auto()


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


class Entry:
    """One contender's processes, with caches and results in a folder of its own."""

    def __init__(
        self, workload: Workload, contender: Contender, folder: Path, caches: Caches
    ) -> None:
        if contender.is_peer and workload.setup.has_peers_on_cpu:
            workload = replace(workload, setup=replace(workload.setup, device="cpu"))
        self.workload = workload
        self.contender = contender
        self.folder = folder
        if caches is Caches.USUAL:
            self.environment = usual_environment(contender.framework)
        else:
            environment = cold_environment if caches is Caches.COLD else warm_environment
            self.environment = environment(contender.framework, folder)

    def spawn(self, stack: ExitStack) -> Worker:
        module = "scripts.benchmark.training_worker"
        return start_worker(stack, str(self.contender), module, self.environment)

    def start(self, worker: Worker) -> None:
        worker.call("start", self.workload.to_json(), *astuple(self.contender))

    def first_loss(self, worker: Worker) -> float:
        self.start(worker)
        return float(worker.call("train_on", 0))

    def seconds_to_first_loss(self) -> float:
        with ExitStack() as stack:
            began = time.perf_counter()
            self.first_loss(self.spawn(stack))
            return time.perf_counter() - began

    def time_first_step(self) -> FirstStep:
        empty = self.seconds_to_first_loss()
        full = statistics.median(self.seconds_to_first_loss() for _ in range(FULL_CACHE_STARTS))
        return FirstStep(empty, full)

    def train_checked_steps(self, worker: Worker, first_loss: float) -> Outcome:
        losses = [first_loss, *(worker.call("train_on", n) for n in range(1, CHECKED_STEPS))]
        saved = self.folder / "weights"
        saved.mkdir()
        worker.call("save_weights", str(saved))
        return Outcome(losses, {file.stem: np.load(file) for file in saved.iterdir()})


def measure_training(
    workload: Workload, contenders: list[Contender], schedule: Schedule, caches: Caches
) -> list[TrainingResult]:
    with ExitStack() as stack:
        folders = [Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in contenders]
        entries = [Entry(workload, *pair, caches) for pair in zip(contenders, folders, strict=True)]
        first_steps = [
            entry.time_first_step() if caches is Caches.COLD else None
            for entry in tqdm(entries, desc=workload.name, leave=False, disable=None)
        ]
        # The process that is checked is the one that is timed.
        workers = [entry.spawn(stack) for entry in entries]
        is_on_gpu = workload.setup.device == "cuda"
        outcomes = (_outcomes_on_gpu if is_on_gpu else _outcomes_on_cpu)(entries, workers)
        for worker in workers:
            worker.call("prepare_timing")
        timings = take_turns(workers, schedule)
        peaks = [worker.call("peak_memory") for worker in workers]

    losses = [outcome.losses for outcome in outcomes]
    agreements = _compare_with_first_peer(workload, contenders, outcomes)
    rows = zip(contenders, timings, first_steps, peaks, losses, agreements, strict=True)
    return [TrainingResult(*row) for row in rows]


def _outcomes_on_cpu(entries: list[Entry], workers: list[Worker]) -> list[Outcome]:
    with ThreadPoolExecutor(STARTED_AT_ONCE) as pool:
        first_losses = list(pool.map(Entry.first_loss, entries, workers))
    return list(map(Entry.train_checked_steps, entries, workers, first_losses))


def _outcomes_on_gpu(entries: list[Entry], workers: list[Worker]) -> list[Outcome]:
    """A first step has the GPU to itself, since it chooses algorithms by timing them."""
    with ThreadPoolExecutor(len(entries)) as pool:
        list(pool.map(Entry.start, entries, workers))
        first_losses = [worker.call("train_on", 0) for worker in workers]
        return list(pool.map(Entry.train_checked_steps, entries, workers, first_losses))


def _compare_with_first_peer(
    workload: Workload, contenders: list[Contender], outcomes: list[Outcome]
) -> list[Agreement | None]:
    peers = (place for place, contender in enumerate(contenders) if contender.is_peer)
    reference = outcomes[next(peers, 0)]
    initial, tolerance = initial_state(workload), tolerance_for(workload)
    return [
        None if outcome is reference else compare(outcome, reference, initial, tolerance)
        for outcome in outcomes
    ]
