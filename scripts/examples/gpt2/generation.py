"""Generates tokens one at a time. A step's shapes never change, so `jt.jit` replays it."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

import jtvm as jt
from jtvm.errors import ArgumentError

from .model import GPT2, Cache

Tokens = NDArray[np.int32]


@jt.jit
def choose(logits: jt.Var, temperature: float, top_k: int) -> jt.Var:
    """`[batch, 1]`: the likeliest token at temperature 0, and else one of the `top_k`, drawn."""
    if temperature == 0:
        return logits.argmax(-1, keepdims=True)[0]
    best, tokens = logits.topk(top_k)
    return tokens.gather(1, jt.multinomial((best / temperature).softmax(-1), 1))


def new_kernels(tokens: Iterator[Tokens]) -> Iterator[int]:
    """For each token, the kernels that it compiled, or took from the cache on disk."""
    while True:
        with jt.log_capture_scope(log_v=10, log_silent=1) as logs:
            if next(tokens, None) is None:
                return
        yield sum(entry["msg"].startswith(("Compiled", "Loaded")) for entry in logs)


class Generator:
    """Continues `batch` prompts of one length, up to `capacity` tokens in all."""

    def __init__(self, model: GPT2, batch: int, capacity: int) -> None:
        if capacity > model.config.n_positions:
            raise ArgumentError(
                f"the model takes {model.config.n_positions} tokens at most, not {capacity}"
            )
        model.eval()
        self.model, self.batch, self.capacity = model, batch, capacity
        self.caches = [Cache(model.config, batch, capacity) for _ in model.h]

    @jt.jit
    def advance(self, tokens: jt.Var, positions: jt.Var) -> tuple[jt.Var, jt.Var]:
        """The logits of the next token, and its position."""
        with jt.no_grad():
            return self.model.next_logits(tokens, positions, self.caches), positions[-1:] + 1

    def generate(
        self, prompts: Tokens, count: int, temperature: float = 0.0, top_k: int = 50
    ) -> Iterator[Tokens]:
        """Yields the next token of each prompt, `count` times."""
        batch, length = prompts.shape
        if batch != self.batch or not 0 < length <= self.capacity - count:
            raise ArgumentError(
                f"{batch} prompts of {length} tokens, and {count} more, do not fit a generator for "
                f"{self.batch} prompts that are not empty, and {self.capacity} tokens in all"
            )
        tokens, positions = jt.array(prompts), jt.array(np.arange(length))
        for _ in range(count):
            logits, positions = self.advance(tokens, positions)
            tokens = choose(logits, temperature, top_k)
            yield tokens.numpy()[:, 0]
