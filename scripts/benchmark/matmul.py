"""A square float32 matmul in jtvm and in NumPy's BLAS. As a program, this is the worker."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from scripts.benchmark.agreement import largest_error
from scripts.benchmark.machine import usual_environment
from scripts.benchmark.process import serve, start_worker
from scripts.benchmark.timing import Schedule, Timing, take_turns, time_round
from scripts.benchmark.workloads import noise

NUMPY = "numpy"
SIZE = 1024
TOLERANCE = 1e-5  # of the largest element, against a float64 product


@dataclass(frozen=True)
class MatmulResult:
    library: str
    step: Timing
    gflops: float
    error: float
    agrees: bool


class MatmulWorker:
    multiply: Callable[[], Any]

    def start(self, library: str) -> float:
        """Prepare the product, and return its error."""
        rng = np.random.default_rng(0)
        a, b = noise(rng, SIZE, SIZE), noise(rng, SIZE, SIZE)
        if library == NUMPY:
            out = np.empty_like(a)
            self.multiply = lambda: np.matmul(a, b, out=out)
            product = self.multiply()
        else:
            import jtvm as jt

            left, right = jt.array(a).sync(), jt.array(b).sync()
            self.multiply = lambda: (left @ right).sync()  # noqa: PLW0108 (a new product each time)
            product = self.multiply().numpy()
        return largest_error(product, a.astype(np.float64) @ b.astype(np.float64))

    def time_round(self, seconds: float) -> list[float]:
        return time_round(self.multiply, seconds)


def measure_matmul(libraries: list[str], schedule: Schedule) -> list[MatmulResult]:
    with ExitStack() as stack:
        workers = [
            start_worker(stack, library, "scripts.benchmark.matmul", usual_environment(library))
            for library in libraries
        ]
        errors = [worker.call("start", worker.name) for worker in workers]
        timings = take_turns(workers, schedule)
    return [
        MatmulResult(library, step, 2 * SIZE**3 / step.median / 1e9, error, error <= TOLERANCE)
        for library, step, error in zip(libraries, timings, errors, strict=True)
    ]


if __name__ == "__main__":
    serve(MatmulWorker())
