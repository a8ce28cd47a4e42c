"""The gpt workload with another sequence length at every step.

    python -m scripts.benchmark.lengths

It counts the kernels that are new after the tenth length. Then it sets the first step at each later
length, planning included, against the steady state with kernels for just that length. Those take
long to compile, so a few lengths are measured, and the rest are interpolated.
"""

import argparse
import statistics
import time
from dataclasses import dataclass

import numpy as np

import jtvm as jt
from scripts.benchmark import workloads as spec
from scripts.benchmark.in_jtvm import JtvmTrainer, TransformerBlock

LEARNING_STEPS = 10
STEADY_STEPS = 9


@dataclass(frozen=True)
class Step:
    length: int
    seconds: float
    new_kernels: int


class Trainer(JtvmTrainer):
    def __init__(self) -> None:
        super().__init__(spec.WORKLOADS["gpt"])
        self._text, labels = spec.WORKLOADS["gpt"].batch(0)
        self._labels = labels.reshape(self._text.shape)

    def timed_step(self, length: int) -> Step:
        """Making the batch and its causal mask is not timed."""
        batch = self._text[:, :length].copy(), self._labels[:, :length].flatten()
        inputs, targets = self.upload(batch)
        visible = jt.array(np.tri(length, dtype=bool))
        for block in self.model.modules():
            if isinstance(block, TransformerBlock):
                block._visible = visible
        # A kernel is new whether it is compiled or comes from the cache on disk.
        with jt.log_capture_scope(log_v=10, log_silent=1) as logs:
            start = time.perf_counter()
            self.step(inputs, targets)
            seconds = time.perf_counter() - start
        new = sum(entry["msg"].startswith(("Compiled", "Loaded")) for entry in logs)
        return Step(length, seconds, new)

    def steady_seconds(self, length: int) -> float:
        with jt.flag_scope(symbolic_shapes=0):
            steps = [self.timed_step(length) for _ in range(2 + STEADY_STEPS)]
        return statistics.median(step.seconds for step in steps[2:])


def main() -> None:
    parser = argparse.ArgumentParser(description="Train gpt on changing sequence lengths.")
    parser.add_argument("--lengths", type=int, default=100, help="how many, up to the longest")
    parser.add_argument(
        "--fixed", type=int, default=7, help="how many are also run as fixed shapes"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the lengths' order")
    options = parser.parse_args()
    if not (LEARNING_STEPS + 2 <= options.lengths < spec.GPT_TOKENS and options.fixed >= 2):
        parser.error(
            f"--lengths is {LEARNING_STEPS + 2} to {spec.GPT_TOKENS - 1}, and --fixed 2 up"
        )

    lengths = spec.GPT_TOKENS - np.random.default_rng(options.seed).permutation(options.lengths)
    trainer = Trainer()
    steps = [trainer.timed_step(int(length)) for length in lengths]
    later = steps[LEARNING_STEPS:]
    last = max((n + 1 for n, step in enumerate(steps) if step.new_kernels), default=0)
    print(f"{len(steps)} lengths, {lengths.min()} to {lengths.max()}, in shuffled order")
    print(f"new kernels: {sum(step.new_kernels for step in steps)}, the last in step {last}")
    print(f"new kernels after the tenth length: {sum(step.new_kernels for step in later)}")

    by_length = sorted(later, key=lambda step: step.length)
    chosen = np.unique(np.linspace(0, len(later) - 1, options.fixed).round().astype(int))
    sampled = [by_length[n] for n in chosen]
    fixed = []
    print(f"\n{'length':>6} {'changing ms':>12} {'fixed ms':>9} {'speed':>6}")
    for step in sampled:
        fixed.append(trainer.steady_seconds(step.length))
        times = f"{step.seconds * 1e3:12.1f} {fixed[-1] * 1e3:9.1f}"
        print(f"{step.length:6} {times} {fixed[-1] / step.seconds:5.2f}x", flush=True)
    expected = np.interp([s.length for s in later], [s.length for s in sampled], fixed).sum()
    spent = sum(step.seconds for step in later)
    print(f"\nall {len(later)} steps after the tenth: {expected / spent:.2f}x their fixed speed")


if __name__ == "__main__":
    main()
