"""The two comparisons: a step before and after tuning, and a kernel beside MetaSchedule's."""

import contextlib
import os
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from scripts.benchmark.process import Worker
from scripts.benchmark.tuning.problems import PROBLEMS, TOLERANCE
from scripts.benchmark.tuning.turns import Ratio, race

COMPARED_LOSSES = 3
LOSS_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Budgets:
    """In seconds."""

    step: float = 180
    kernel: float = 20
    meta_schedule: float = 300
    race: float = 30


@contextlib.contextmanager
def _worker(module: str, database: Path, *start: Any) -> Iterator[Worker]:
    environment = os.environ | {"JTVM_DB": str(database), "OPENBLAS_NUM_THREADS": "1"}
    worker = Worker(f"{module} {database.stem}", f"{__package__}.{module}", environment)
    with contextlib.closing(worker):
        worker.call(*start)
        yield worker


def _report_search(name: str, search: dict[str, float]) -> None:
    print(f"  {name}: " + ", ".join(f"{value:.0f} {what}" for what, value in search.items()))


def compare_steps(name: str, folder: Path, budgets: Budgets, recovers: bool) -> bool:
    """Prints the figures, and tells whether all losses agree. Each database starts empty."""
    print(name)
    # Whether the defaults are poor, and whether it is tuned.
    kinds = {"default": (False, False), "tuned": (False, True)}
    if recovers:
        kinds |= {"poor": (True, False), "poor, tuned": (True, True)}
    with contextlib.ExitStack() as stack:
        workers = {}
        for kind, (is_poor, is_tuned) in kinds.items():
            start = "ours", folder / f"{name} {kind}.db", "start_workload", name, is_poor
            if is_tuned:
                with _worker(*start) as tuner:
                    _report_search(kind, tuner.call("tune", budgets.step))
            workers[kind] = stack.enter_context(_worker(*start))
        losses = [worker.call("losses", COMPARED_LOSSES) for worker in workers.values()]
        times = race(workers, budgets.race)
    print("  step, ms: " + ", ".join(f"{k} {1e3 * statistics.median(times[k]):.4g}" for k in times))
    gain = Ratio.of(times["default"], times["tuned"])
    print(f"  default over tuned: {gain}")
    if recovers:
        best = "tuned" if gain.median > 1 else "default"
        for kind in ("poor", "poor, tuned"):
            print(f"  {kind} over {best}: {Ratio.of(times[kind], times[best])}")
    return bool(np.allclose(losses, losses[0], rtol=LOSS_TOLERANCE, atol=0))


def compare_kernels(name: str, folder: Path, budgets: Budgets, is_padded: bool) -> bool:
    """Prints the figures, and tells whether every result is right."""
    problem = PROBLEMS[name]
    print(problem)
    with contextlib.ExitStack() as stack:
        workers = {}
        for kind in ("jtvm", "jtvm, untuned"):
            start: tuple[Any, ...] = "ours", folder / f"{name} {kind}.db", "start_problem", name
            if kind == "jtvm":
                with _worker(*start) as tuner:
                    _report_search(kind, tuner.call("tune", budgets.kernel))
            workers[kind] = stack.enter_context(_worker(*start))
        start = "meta_schedule", folder / "unused.db", "start", name, is_padded, str(folder)
        peer = workers["MetaSchedule"] = stack.enter_context(_worker(*start))
        _report_search("MetaSchedule", peer.call("tune", budgets.meta_schedule))
        errors = [worker.call("error") for worker in workers.values()]
        times = race(workers, budgets.race)
    for kind, seconds in times.items():
        speed = problem.flops / statistics.median(seconds) / 1e9
        print(f"  {kind}: {speed:.0f} GFLOP/s, time over jtvm's {Ratio.of(seconds, times['jtvm'])}")
    return bool(max(errors) < TOLERANCE)
