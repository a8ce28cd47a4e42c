"""jtvm beside PyTorch: logits, tokens and losses, and times from alternating rounds."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import numpy as np

import jtvm as jt
from jtvm.errors import DataError

from .fine_tuning import Trainer
from .generation import Generator, Tokens, new_kernels
from .in_torch import Reference
from .model import GPT2

# The first token runs the prompt's kernels, and the second those of all the others.
FIRST_TOKENS = 2
# Shares of the largest logit, and of a loss.
_LOGIT_TOLERANCE, _LOSS_TOLERANCE = 2e-5, 1e-3


class Timed(NamedTuple):
    """The seconds until the first token, and for each one after it."""

    tokens: list[list[int]]
    prompt: float
    token: float


class _Stopwatch:
    """It has the methods of a streamer of `transformers`."""

    def __init__(self) -> None:
        self._times, self._tokens = [time.perf_counter()], list[list[int]]()

    def put(self, tokens: Any) -> None:
        if tokens.ndim == 1:
            self._times.append(time.perf_counter())
            self._tokens.append(tokens.tolist())

    def end(self) -> Timed:
        start, first, *later = self._times
        return Timed(self._tokens, first - start, (later[-1] - first) / len(later))


def _timed(generate: Callable[[int], Iterator[Tokens]], count: int) -> Timed:
    stopwatch = _Stopwatch()
    for tokens in generate(count):
        stopwatch.put(tokens)
    return stopwatch.end()


def _timed_library(reference: Reference, prompts: Tokens, count: int) -> Timed:
    stopwatch = _Stopwatch()
    reference.generate(prompts, count, stopwatch)
    return stopwatch.end()


def compare_logits(model: GPT2, reference: Reference, tokens: Tokens) -> bool:
    with jt.no_grad():
        logits, expected = model(jt.array(tokens)).numpy(), reference.logits(tokens)
    difference, largest = float(abs(logits - expected).max()), float(abs(expected).max())
    print(f"logits: largest difference {difference:.1e}, of values up to {largest:.0f}")
    return difference < _LOGIT_TOLERANCE * largest


def prompts_from(tokens: Tokens, batch: int, length: int) -> Tokens:
    if len(tokens) < batch * length:
        raise DataError(f"{batch} prompts of {length} need more than {len(tokens)} tokens of text")
    return tokens[: batch * length].reshape(batch, length)


def compare_generation(
    model: GPT2, reference: Reference, prompts: Tokens, count: int, rounds: int
) -> bool:
    batch, length = prompts.shape
    generate = partial(Generator(model, batch, length + count).generate, prompts)
    kernels = list(new_kernels(generate(count)))
    early, late = sum(kernels[:FIRST_TOKENS]), sum(kernels[FIRST_TOKENS:])
    lean = partial(reference.generate_lean, prompts)
    contenders: dict[str, Callable[[int], Timed]] = {
        "jtvm": partial(_timed, generate),
        "transformers": partial(_timed_library, reference, prompts),
        "lean PyTorch": partial(_timed, partial(lean, transposed=False)),
        "lean PyTorch, transposed": partial(_timed, partial(lean, transposed=True)),
    }
    for warm_up in (contenders["jtvm"], *contenders.values()):
        warm_up(2)
    results: dict[str, list[Timed]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            results[name].append(contender(count))

    expected = results["transformers"][0].tokens
    is_same = all(run.tokens == expected for runs in results.values() for run in runs)
    print(f"batch {batch}: {count} greedy tokens are {'the same' if is_same else 'DIFFERENT'}")
    print(f"  new kernels: {early} in the first {FIRST_TOKENS} tokens, {late} after them")
    for part, tokens in (("prompt", prompts.size), ("token", batch)):
        speeds = {
            name: tokens / median(getattr(run, part) for run in runs)
            for name, runs in results.items()
        }
        listed = "; ".join(f"{name} {speed:.1f}" for name, speed in speeds.items())
        ratio = speeds.pop("jtvm") / max(speeds.values())
        what = "of the prompt" if part == "prompt" else "generated"
        print(f"  tokens/s {what}: {listed}: {ratio:.2f}x the best", flush=True)
    return is_same and late == 0


def compare_training(model: GPT2, reference: Reference, batches: Iterator[Tokens]) -> bool:
    steps = Trainer(model).step, reference.step
    losses, seconds = [], []
    for number, windows in enumerate(batches, 1):
        for step in steps:
            start = time.perf_counter()
            losses.append(step(windows))
            seconds.append(time.perf_counter() - start)
        print(f"step {number}: loss {losses[-2]:.5f}, PyTorch's {losses[-1]:.5f}", flush=True)
    # The first two steps plan, compile and allocate.
    if later := seconds[2 * len(steps) :]:
        own, theirs = median(later[::2]), median(later[1::2])
        print(f"a step takes {own:.2f} s, PyTorch's {theirs:.2f} s: {theirs / own:.2f}x")
    return bool(np.allclose(losses[::2], losses[1::2], rtol=_LOSS_TOLERANCE))
