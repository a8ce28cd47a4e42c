"""The process in which one contender trains one workload."""

from pathlib import Path

import numpy as np

from scripts.benchmark.contenders import Contender, endless_steps
from scripts.benchmark.machine import peak_memory
from scripts.benchmark.process import serve
from scripts.benchmark.timing import time_round
from scripts.benchmark.workloads import WORKLOADS


class TrainingWorker:
    def start(self, workload_name: str, framework: str, channels_last: bool) -> None:
        self.workload = WORKLOADS[workload_name]
        self.trainer = Contender(framework, channels_last).trainer(self.workload)

    def train_on(self, batch_number: int) -> float:
        return self.trainer.step(*self.trainer.upload(self.workload.batch(batch_number)))

    def save_weights(self, folder: str) -> None:
        # One at a time: a copy of them all would count as the framework's peak memory.
        for name, values in self.trainer.weights():
            np.save(Path(folder) / f"{name}.npy", values)

    def prepare_timing(self) -> None:
        self.step = endless_steps(self.trainer, self.workload)

    def time_round(self, seconds: float) -> list[float]:
        return time_round(self.step, seconds)

    def peak_memory(self) -> int:
        return peak_memory()


if __name__ == "__main__":
    serve(TrainingWorker())
