"""One rank of one contender. The first reads the calls, and passes them on to the others."""

import os
import time
from pathlib import Path
from typing import Any

from mpi4py import MPI

from scripts.benchmark.contenders import Contender, Trainer
from scripts.benchmark.process import serve
from scripts.benchmark.workloads import WORKLOADS

# A rank that waits for its turn must leave its core to the contender that has it.
IDLE_SECONDS = 0.02
BATCHES = 4
WORLD = MPI.COMM_WORLD


class Rank:
    def start(
        self, name: str, framework: str, channels_last: bool, syncs_norms: bool, folder: str
    ) -> None:
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[WORLD.rank]])
        workload, contender = WORKLOADS[name], Contender(framework, channels_last)
        if contender.is_peer:
            self.trainer = _replicated_by_torch(contender.trainer(workload), Path(folder))
        else:
            self.trainer = _with_norms(contender.trainer(workload), syncs_norms)
        numbers = range(WORLD.rank, BATCHES * WORLD.size, WORLD.size)
        self.batches = [self.trainer.upload(workload.batch(number)) for number in numbers]
        self.steps = 0

    def train(self, steps: int) -> list[tuple[float, float]]:
        """The loss of each step as a mean over the ranks, and the seconds of the slowest."""
        own = []
        for _ in range(steps):
            start = time.perf_counter()
            loss = self.trainer.step(*self.batches[self.steps % BATCHES])
            own.append((loss, time.perf_counter() - start))
            self.steps += 1
        return [
            (sum(loss for loss, _ in step) / WORLD.size, max(seconds for _, seconds in step))
            for step in zip(*WORLD.allgather(own), strict=True)
        ]


def _with_norms(trainer: Any, are_synced: bool) -> Trainer:
    for module in trainer.model.modules():
        if hasattr(module, "sync"):
            module.sync = are_synced
    return trainer  # type: ignore[no-any-return]


def _replicated_by_torch(trainer: Any, folder: Path) -> Trainer:
    import torch

    torch.set_num_threads(1)
    if WORLD.size > 1:
        meeting = (folder / f"gloo-{WORLD.bcast(os.getpid())}").as_uri()
        torch.distributed.init_process_group(
            "gloo", meeting, rank=WORLD.rank, world_size=WORLD.size
        )
        trainer.model = torch.nn.parallel.DistributedDataParallel(
            trainer.model,
            forward_sync_buffers=False,
            gradient_as_bucket_view=True,
            static_graph=True,
        )
    return trainer  # type: ignore[no-any-return]


def _next_call(call: Any = None) -> Any:
    arrival = WORLD.Ibarrier()
    while not arrival.Test():
        time.sleep(IDLE_SECONDS)
    return WORLD.bcast(call)


class FirstRank:
    def __init__(self) -> None:
        self._rank = Rank()

    def everywhere(self, method: str, *arguments: Any) -> Any:
        _next_call((method, arguments))
        return getattr(self._rank, method)(*arguments)


if __name__ == "__main__":
    if WORLD.rank == 0:
        serve(FirstRank())
        _next_call()
    else:
        rank = Rank()
        while call := _next_call():
            getattr(rank, call[0])(*call[1])
