"""The gpt workload with another sequence length at every step.

    python -m scripts.benchmark.lengths

It counts the kernels that are new after the tenth length. Then it sets the first step at each later
length, planning included, against the steady state with kernels for just that length. Those take
long to compile, so a few further lengths are measured, and the rest are interpolated. The two kinds
of step take turns, so that a noisy spell falls on both.
"""

import argparse
import itertools
import statistics
import time
from dataclasses import dataclass

import numpy as np

import jtvm as jt
from scripts.benchmark import workloads as spec
from scripts.benchmark.in_jtvm import JtvmTrainer, TransformerBlock

LEARNING_STEPS = 10
WARM_UP_STEPS = 2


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

    def fixed_step(self, length: int) -> Step:
        with jt.flag_scope(symbolic_shapes=0):
            return self.timed_step(length)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train gpt on changing sequence lengths.")
    parser.add_argument("--lengths", type=int, default=100, help="how many, up to the longest")
    parser.add_argument("--fixed", type=int, default=7, help="how many more run as fixed shapes")
    parser.add_argument("--seed", type=int, default=0, help="of the lengths' order")
    options = parser.parse_args()
    count = options.lengths + options.fixed
    if not (
        options.lengths >= LEARNING_STEPS + 2 and options.fixed >= 2 and count < spec.GPT_TOKENS
    ):
        parser.error(
            f"--lengths is {LEARNING_STEPS + 2} up, --fixed 2 up, their sum under {spec.GPT_TOKENS}"
        )

    every = np.arange(spec.GPT_TOKENS - count, spec.GPT_TOKENS) + 1
    sampled = every[np.linspace(0, count - 1, options.fixed).round().astype(int)].tolist()
    lengths = np.random.default_rng(options.seed).permutation(np.setdiff1d(every, sampled))
    trainer = Trainer()
    steps = [trainer.timed_step(length) for length in lengths[:LEARNING_STEPS].tolist()]
    for length in sampled * WARM_UP_STEPS:
        trainer.fixed_step(length)
    fixed: dict[int, list[float]] = {length: [] for length in sampled}
    turns = itertools.cycle(sampled)
    for length in lengths[LEARNING_STEPS:].tolist():
        steps.append(trainer.timed_step(length))
        for other in itertools.islice(turns, -(-len(sampled) // (len(lengths) - LEARNING_STEPS))):
            fixed[other].append(trainer.fixed_step(other).seconds)
    later = steps[LEARNING_STEPS:]
    last = max((n + 1 for n, step in enumerate(steps) if step.new_kernels), default=0)
    print(f"{len(steps)} lengths, {lengths.min()} to {lengths.max()}, in shuffled order")
    print(f"new kernels: {sum(step.new_kernels for step in steps)}, the last in step {last}")
    print(f"new kernels after the tenth length: {sum(step.new_kernels for step in later)}")

    steady = [statistics.mean(fixed[length]) for length in sampled]
    print(f"\n{'length':>6} {'changing ms':>12} {'fixed ms':>9} {'speed':>6}")
    for step in sorted(later, key=lambda step: step.length)[:: max(len(later) // 8, 1)]:
        usual = np.interp(step.length, sampled, steady)
        times = f"{step.seconds * 1e3:12.1f} {usual * 1e3:9.1f}"
        print(f"{step.length:6} {times} {usual / step.seconds:5.2f}x")
    expected = np.interp([step.length for step in later], sampled, steady).sum()
    spent = sum(step.seconds for step in later)
    print(f"\nall {len(later)} steps after the tenth: {expected / spent:.2f}x their fixed speed")


if __name__ == "__main__":
    main()
