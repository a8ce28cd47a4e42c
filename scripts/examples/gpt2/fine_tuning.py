"""Fine-tunes on a text, and measures the loss on its end, which is held out."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import jtvm as jt
from jtvm import nn
from jtvm.errors import DataError

from .generation import Tokens
from .model import GPT2

LEARNING_RATE = 1e-4
WEIGHT_DECAY = 0.01
HELD_OUT_SHARE = 0.1


class Text:
    """A window is `length` tokens and one more, so that each of them has a successor."""

    def __init__(self, tokens: Tokens, length: int) -> None:
        held = max(round(len(tokens) * HELD_OUT_SHARE / length), 1) * length + 1
        if len(tokens) - held <= length:
            raise DataError(
                f"the text has {len(tokens)} tokens, and windows of {length} need {2 * length + 2}"
            )
        self._training = sliding_window_view(tokens[:-held], length + 1)
        self.held_out = sliding_window_view(tokens[-held:], length + 1)[::length]

    def batches(self, size: int, count: int, seed: int) -> Iterator[Tokens]:
        generator = np.random.default_rng(seed)
        for _ in range(count):
            yield self._training[generator.integers(len(self._training), size=size)]


def loss_of(model: GPT2, windows: jt.Var) -> jt.Var:
    logits = model(windows[:, :-1])
    return nn.cross_entropy_loss(logits.flatten(0, 1), windows[:, 1:].flatten())


def held_out_loss(model: GPT2, text: Text) -> float:
    with jt.no_grad():
        losses = [loss_of(model, jt.array(window[None])).item() for window in text.held_out]
    return float(np.mean(losses))


class Trainer:
    def __init__(self, model: GPT2) -> None:
        self._model = model.train()
        self._optimizer = nn.AdamW(model.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY)

    def step(self, windows: Tokens) -> float:
        loss = loss_of(self._model, jt.array(windows))
        self._optimizer.step(loss)
        return float(loss.item())
