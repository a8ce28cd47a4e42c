"""The ways to run a workload. A framework is imported only when its trainer is made."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, Protocol

from scripts.benchmark.workloads import Array, Batch, Workload

JTVM = "jtvm"
JIT = "jtvm.jit"
EAGER = "torch"
COMPILED = "torch.compile"
GRAPHED = "torch.compile reduce-overhead"
JAX = "jax"
OWN = (JTVM, JIT)
PEERS = (EAGER, COMPILED, JAX)
# Each framework, and the package that it needs.
PACKAGES = {JTVM: "jtvm", JIT: "jtvm", JAX: "jax"} | dict.fromkeys(
    (EAGER, COMPILED, GRAPHED), "torch"
)

# Timed steps cycle through as many batches as fit in this, so that data does not dominate memory.
TIMED_BATCH_BYTES = 32 * 2**20
MAX_TIMED_BATCHES = 64


class Trainer(Protocol):
    def upload(self, batch: Batch) -> tuple[Any, ...]:
        """Copy a batch into the framework's own arrays, still row-major. This is not timed."""

    def step(self, inputs: Any, targets: Any) -> float:
        """Change the layout if need be, run forward, backward and update, and read the loss."""

    def weights(self) -> Iterator[tuple[str, Array]]:
        """The parameters and running statistics, named and shaped as the workload's."""


class GpuTrainer(Trainer, Protocol):
    def release_idle_memory(self) -> None:
        """Such as what the trials of convolution algorithms took. The peak starts anew."""

    def peak_gpu_bytes(self) -> int:
        """The most that the framework's allocator has held, whether in use or cached."""


@dataclass(frozen=True)
class Contender:
    framework: str
    channels_last: bool = False

    def __str__(self) -> str:
        return f"{self.framework} channels-last" if self.channels_last else self.framework

    @property
    def is_peer(self) -> bool:
        return self.framework not in OWN

    def trainer(self, workload: Workload) -> Trainer:
        if not self.is_peer:
            from scripts.benchmark.in_jtvm import JtvmTrainer

            return JtvmTrainer(workload, jit=self.framework == JIT)
        if self.framework == JAX:
            from scripts.benchmark.in_jax import JaxTrainer

            return JaxTrainer(workload, channels_last=self.channels_last)
        from scripts.benchmark.in_torch import TorchTrainer

        mode = {EAGER: None, COMPILED: "default", GRAPHED: "reduce-overhead"}[self.framework]
        return TorchTrainer(workload, mode=mode, channels_last=self.channels_last)


def is_installed(framework: str) -> bool:
    return find_spec(PACKAGES.get(framework, framework)) is not None


def installed(peers: list[str]) -> list[str]:
    """The peers that can run. The others are named as skipped."""
    for peer in peers:
        if not is_installed(peer):
            print(f"{peer} is skipped: {PACKAGES[peer]} is not installed")
    return list(filter(is_installed, dict.fromkeys(peers)))


def contenders_for(frameworks: list[str], has_images: bool) -> list[Contender]:
    """Peers run image workloads in both layouts. In jtvm the layout is the compiler's choice."""
    contenders = []
    for framework in frameworks:
        contenders.append(Contender(framework))
        if has_images and framework not in OWN:
            contenders.append(Contender(framework, channels_last=True))
    return contenders


def endless_steps(trainer: Trainer, workload: Workload) -> Callable[[], float]:
    """A function that trains on the next of some uploaded batches, and returns the loss."""
    batch_bytes = sum(values.nbytes for values in workload.batch(0))
    count = min(max(TIMED_BATCH_BYTES // batch_bytes, 2), MAX_TIMED_BATCHES)
    batches = itertools.cycle([trainer.upload(workload.batch(number)) for number in range(count)])
    return lambda: trainer.step(*next(batches))
