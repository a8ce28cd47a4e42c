"""The process in which one framework trains a workload at one size."""

import time
from collections.abc import Callable
from dataclasses import replace

from scripts.benchmark.contenders import Contender
from scripts.benchmark.machine import peak_memory
from scripts.benchmark.process import serve
from scripts.benchmark.timing import time_round
from scripts.benchmark.workloads import WORKLOADS


class ScalingWorker:
    def start(self, framework: str, channels_last: bool, name: str, batch: int, depth: int) -> None:
        # What any process pays once is kept out of the figures, since it would hide their growth.
        tiny = Contender(framework).trainer(WORKLOADS["tiny"])
        tiny.step(*tiny.upload(WORKLOADS["tiny"].batch(0)))
        self.idle_bytes = peak_memory()
        workload = replace(WORKLOADS[name], batch_size=batch, depth=depth)
        trainer = Contender(framework, channels_last).trainer(workload)
        uploaded = trainer.upload(workload.batch(0))
        self.step: Callable[[], float] = lambda: trainer.step(*uploaded)

    def first_step(self) -> tuple[float, float]:
        """Its loss and its seconds."""
        began = time.perf_counter()
        return self.step(), time.perf_counter() - began

    def time_round(self, seconds: float) -> list[float]:
        return time_round(self.step, seconds)

    def memory(self) -> int:
        return peak_memory() - self.idle_bytes


if __name__ == "__main__":
    serve(ScalingWorker())
