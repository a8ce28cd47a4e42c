"""The process in which one contender trains one workload."""

from pathlib import Path
from typing import Any, cast

import numpy as np

from scripts.benchmark.contenders import Contender, GpuTrainer, endless_steps
from scripts.benchmark.machine import peak_memory
from scripts.benchmark.process import serve
from scripts.benchmark.timing import time_round
from scripts.benchmark.workloads import workload_from


class TrainingWorker:
    def start(self, workload: list[Any], framework: str, channels_last: bool) -> None:
        self.workload = workload_from(*workload)
        self.trainer = Contender(framework, channels_last).trainer(self.workload)
        is_on_gpu = self.workload.setup.device == "cuda"
        self.on_gpu = cast(GpuTrainer, self.trainer) if is_on_gpu else None

    def train_on(self, batch_number: int) -> float:
        return self.trainer.step(*self.trainer.upload(self.workload.batch(batch_number)))

    def repeat_first_batch(self, steps: int) -> None:
        batch = self.trainer.upload(self.workload.batch(0))
        for _ in range(steps):
            self.trainer.step(*batch)

    def save_weights(self, folder: str) -> None:
        # One at a time: a copy of them all would count as the framework's peak memory.
        for name, values in self.trainer.weights():
            np.save(Path(folder) / f"{name}.npy", values)

    def prepare_timing(self) -> None:
        if self.on_gpu:
            self.on_gpu.release_idle_memory()
        self.step = endless_steps(self.trainer, self.workload)

    def time_round(self, seconds: float) -> list[float]:
        return time_round(self.step, seconds)

    def peak_memory(self) -> int:
        return self.on_gpu.peak_gpu_bytes() if self.on_gpu else peak_memory()


if __name__ == "__main__":
    serve(TrainingWorker())
