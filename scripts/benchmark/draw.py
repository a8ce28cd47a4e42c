"""Random data, and the weights of single layers under the names of a `state_dict`."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Array = NDArray[Any]
Weights = dict[str, Array]
Batch = tuple[Array, Array]


def noise(rng: Generator, *shape: int, std: float = 1.0) -> Array:
    """Zero-mean values. Uniform, because drawing them counts toward the time to first step."""
    values = rng.random(shape, dtype=np.float32)
    values -= 0.5
    values *= std * math.sqrt(12)
    return values


def labels(rng: Generator, classes: int, *shape: int) -> Array:
    return rng.integers(classes, size=shape, dtype=np.int32)


def linear(rng: Generator, name: str, inputs: int, outputs: int) -> Weights:
    std = 1 / math.sqrt(3 * inputs)
    return {
        f"{name}.weight": noise(rng, outputs, inputs, std=std),
        f"{name}.bias": noise(rng, outputs, std=std),
    }


def affine(rng: Generator, name: str, channels: int, scale: float = 1.0) -> Weights:
    # Not ones and zeros, which would hide a norm that forgot its scale or shift.
    return {
        f"{name}.weight": scale * (1 + noise(rng, channels, std=0.1)),
        f"{name}.bias": noise(rng, channels, std=0.1),
    }


def batch_norm(rng: Generator, name: str, channels: int, scale: float = 1.0) -> Weights:
    return affine(rng, name, channels, scale) | {
        f"{name}.running_mean": np.zeros(channels, np.float32),
        f"{name}.running_var": np.ones(channels, np.float32),
    }


def filters(rng: Generator, inputs: int, outputs: int, size: int) -> Array:
    return noise(rng, outputs, inputs, size, size, std=math.sqrt(2 / (inputs * size * size)))


def conv(rng: Generator, name: str, inputs: int, outputs: int, size: int) -> Weights:
    return {
        f"{name}.weight": filters(rng, inputs, outputs, size),
        f"{name}.bias": noise(rng, outputs, std=0.1),
    }


def conv_norm(
    rng: Generator, name: str, inputs: int, outputs: int, size: int, scale: float = 1.0
) -> Weights:
    weights = {f"{name}.conv.weight": filters(rng, inputs, outputs, size)}
    return weights | batch_norm(rng, f"{name}.norm", outputs, scale)
