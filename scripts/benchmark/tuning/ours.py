"""The process in which jtvm tunes a workload's step or one kernel, or runs it."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import jtvm as jt
from jtvm.runtime.collecting import collect_from_step
from jtvm.schedules.cpu.templates import TEMPLATES
from jtvm.schedules.template import Template
from jtvm.tuner.database import Database
from jtvm.tuner.tuning import Tuning
from scripts.benchmark.in_jtvm import JtvmTrainer
from scripts.benchmark.process import serve
from scripts.benchmark.tuning.problems import PROBLEMS
from scripts.benchmark.tuning.turns import time_turn
from scripts.benchmark.workloads import WORKLOADS

# No vectors, tiles that leave most registers idle, and blocks far below the caches' sizes.
POOR = {
    "lanes": 1,
    "parts": 1,
    "stream": 0,
    "tile_rows": 2,
    "tile_vectors": 1,
    "block_rows": 16,
    "block_columns": 16,
    "block_depth": 32,
    "pack_rows": 1,
}


def spoil(template: type[Template]) -> None:
    """The tuner then has no way to learn the real default."""
    real = template.default

    def poor(*arguments: Any) -> dict[str, int]:
        return {knob: POOR.get(knob, value) for knob, value in real(*arguments).items()}

    mock.patch.object(template, "default", poor).start()


class JtvmWorker:
    step: Callable[[], Any]

    def start_workload(self, name: str, is_poor: bool) -> None:
        for template in TEMPLATES if is_poor else ():
            spoil(type(template))
        trainer = JtvmTrainer(WORKLOADS[name])
        batch = trainer.upload(WORKLOADS[name].batch(0))
        self.step = lambda: trainer.step(*batch)

    def start_problem(self, name: str) -> None:
        self.problem = problem = PROBLEMS[name]
        a, b = (jt.array(values).stop_grad().sync() for values in problem.operands())
        # MetaSchedule generates its code, so no library may help here either.
        jt.flags.compile_options = {"relay0": 0}
        self.step = lambda: problem.in_jtvm(a, b).sync()

    def tune(self, seconds: float) -> dict[str, float]:
        tuning = Tuning(collect_from_step(self.step), Database(Path(os.environ["JTVM_DB"])))
        began = time.perf_counter()
        tuning.run(seconds)
        outcomes = tuning.outcomes()
        return {
            "seconds": time.perf_counter() - began,
            "trials": sum(outcome.tried for outcome in outcomes),
            "failed": sum(outcome.failed for outcome in outcomes),
            "kernels": len(outcomes),
            "tuned": sum(outcome.tuned is not None for outcome in outcomes),
        }

    def losses(self, count: int) -> list[float]:
        return [self.step() for _ in range(count)]

    def error(self) -> float:
        return self.problem.error_of(self.step().numpy())

    def time_turn(self) -> float:
        return time_turn(self.step)


if __name__ == "__main__":
    serve(JtvmWorker())
