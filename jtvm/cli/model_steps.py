"""One step of a model of `jtvm.models`, on made-up data."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable

import numpy as np

import jtvm as jt
from jtvm import models, nn
from jtvm.errors import ArgumentError

# The other names are classes, and Jittor's spellings of these.
MODEL_NAMES = [name for name in models.__all__ if name.islower()]

_COLOURS = 3


def model_name(text: str) -> str:
    if text.lower() not in MODEL_NAMES:
        raise argparse.ArgumentTypeError(f"expected one of {', '.join(MODEL_NAMES)}, not {text!r}")
    return text.lower()


def image_shape(text: str) -> tuple[int, ...]:
    sizes = re.split(r"\s*[,x]\s*", text.strip("()[] ,"))
    if len(sizes) != 4 or not all(size.isdecimal() and int(size) > 0 for size in sizes):
        raise argparse.ArgumentTypeError(
            f"expected N,C,H,W above 0, like 16,3,128,128, not {text!r}"
        )
    if int(sizes[1]) != _COLOURS:
        raise argparse.ArgumentTypeError(
            f"expected N,C,H,W with {_COLOURS} channels as C, not {text!r}"
        )
    return tuple(map(int, sizes))


def model_step(name: str, shape: tuple[int, ...], train: bool) -> Callable[[], None]:
    """Data comes from NumPy, as a loader's does, so that the kernels are a real program's."""
    try:
        images = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
    except (MemoryError, ValueError):
        raise ArgumentError(f"an input of shape {list(shape)} does not fit in memory") from None
    model: nn.Module = getattr(models, name)()
    return _training_step(model, images) if train else _inference_step(model, images)


def _training_step(model: nn.Module, images: np.ndarray) -> Callable[[], None]:
    labels = np.zeros(len(images), dtype=np.int32)
    optimizer = nn.SGD(model.parameters(), lr=1e-4, momentum=0.9)

    def step() -> None:
        loss = nn.cross_entropy_loss(model(jt.array(images)), jt.array(labels))
        optimizer.step(loss)

    return step


def _inference_step(model: nn.Module, images: np.ndarray) -> Callable[[], None]:
    model.eval()
    # As loaded weights are. Pending ones could be fused into the kernels that read them.
    jt.sync(list(model.state_dict().values()))

    def step() -> None:
        with jt.no_grad():
            model(jt.array(images)).sync()

    return step
