"""What every framework is given: the sizes, hyper-parameters, weights and batches of a workload.

Weights go by the names and shapes of a `state_dict`. Images are row-major NCHW.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Array = NDArray[Any]
Weights = dict[str, Array]
Batch = tuple[Array, Array]

SGD_LR = 0.01
SGD_MOMENTUM = 0.9
ADAM_LR = 3e-4

CLASSES = 10
TINY_WIDTHS = (1, 10, 1)
MLP_WIDTHS = (784, 512, 512, CLASSES)
NORM_GROUPS = 8
NORM_CHANNELS = 64
RESNET_STEM = 64
# Input channels, output channels and stride of each residual block.
RESNET_BLOCKS = (
    (64, 64, 1),
    (64, 64, 1),
    (64, 128, 2),
    (128, 128, 1),
    (128, 256, 2),
    (256, 256, 1),
    (256, 512, 2),
    (512, 512, 1),
)
RESNET_FEATURES = RESNET_BLOCKS[-1][1]
GPT_BLOCKS = 4
GPT_WIDTH = 256
GPT_HEADS = 4
GPT_VOCABULARY = 1024
GPT_TOKENS = 128


@dataclass(frozen=True)
class Workload:
    name: str
    loss: Literal["mse", "cross_entropy"]
    optimizer: Literal["sgd", "adam"]
    draw_weights: Callable[[Generator], Weights]
    draw_batch: Callable[[Generator], Batch]
    has_images: bool = False

    def weights(self) -> Weights:
        return self.draw_weights(np.random.default_rng(0))

    def batch(self, number: int) -> Batch:
        """The inputs and targets of a step; the same in every process."""
        return self.draw_batch(np.random.default_rng(1 + number))


def noise(rng: Generator, *shape: int, std: float = 1.0) -> Array:
    """Zero-mean values. Uniform, because drawing them counts toward the time to first step."""
    values = rng.random(shape, dtype=np.float32)
    values -= 0.5
    values *= std * math.sqrt(12)
    return values


def _labels(rng: Generator, classes: int, *shape: int) -> Array:
    return rng.integers(classes, size=shape, dtype=np.int32)


def _linear(rng: Generator, name: str, inputs: int, outputs: int) -> Weights:
    std = 1 / math.sqrt(3 * inputs)
    return {
        f"{name}.weight": noise(rng, outputs, inputs, std=std),
        f"{name}.bias": noise(rng, outputs, std=std),
    }


def _affine(rng: Generator, name: str, channels: int, scale: float = 1.0) -> Weights:
    # Not ones and zeros, which would hide a norm that forgot its scale or shift.
    return {
        f"{name}.weight": scale * (1 + noise(rng, channels, std=0.1)),
        f"{name}.bias": noise(rng, channels, std=0.1),
    }


def _batch_norm(rng: Generator, name: str, channels: int, scale: float = 1.0) -> Weights:
    return _affine(rng, name, channels, scale) | {
        f"{name}.running_mean": np.zeros(channels, np.float32),
        f"{name}.running_var": np.ones(channels, np.float32),
    }


def _conv_norm(
    rng: Generator, name: str, inputs: int, outputs: int, size: int, scale: float = 1.0
) -> Weights:
    filters = noise(rng, outputs, inputs, size, size, std=math.sqrt(2 / (inputs * size * size)))
    return {f"{name}.conv.weight": filters} | _batch_norm(rng, f"{name}.norm", outputs, scale)


def _perceptron_weights(rng: Generator, widths: tuple[int, ...]) -> Weights:
    weights: Weights = {}
    for layer in range(len(widths) - 1):
        # In a Sequential, the ReLUs take the odd numbers.
        weights |= _linear(rng, str(2 * layer), widths[layer], widths[layer + 1])
    return weights


def _norm_weights(rng: Generator) -> Weights:
    return _affine(rng, "group_norm", NORM_CHANNELS) | _batch_norm(rng, "batch_norm", NORM_CHANNELS)


def _resnet_weights(rng: Generator) -> Weights:
    weights = _conv_norm(rng, "stem", 3, RESNET_STEM, 7)
    for number, (inputs, outputs, stride) in enumerate(RESNET_BLOCKS):
        block = f"blocks.{number}"
        weights |= _conv_norm(rng, f"{block}.first", inputs, outputs, 3)
        # Weak residual branches amplify rounding less, which lets the comparison be tighter.
        weights |= _conv_norm(rng, f"{block}.second", outputs, outputs, 3, scale=0.2)
        if stride != 1:
            weights |= _conv_norm(rng, f"{block}.shortcut", inputs, outputs, 1)
    return weights | _linear(rng, "head", RESNET_FEATURES, CLASSES)


def _gpt_weights(rng: Generator) -> Weights:
    weights = {
        "token.weight": noise(rng, GPT_VOCABULARY, GPT_WIDTH, std=0.1),
        "position.weight": noise(rng, GPT_TOKENS, GPT_WIDTH, std=0.1),
    }
    for number in range(GPT_BLOCKS):
        block = f"blocks.{number}"
        weights |= _affine(rng, f"{block}.attention_norm", GPT_WIDTH)
        weights |= _linear(rng, f"{block}.qkv", GPT_WIDTH, 3 * GPT_WIDTH)
        weights |= _linear(rng, f"{block}.project", GPT_WIDTH, GPT_WIDTH)
        weights |= _affine(rng, f"{block}.mlp_norm", GPT_WIDTH)
        weights |= _linear(rng, f"{block}.expand", GPT_WIDTH, 4 * GPT_WIDTH)
        weights |= _linear(rng, f"{block}.contract", 4 * GPT_WIDTH, GPT_WIDTH)
    weights |= _affine(rng, "norm", GPT_WIDTH)
    return weights | _linear(rng, "head", GPT_WIDTH, GPT_VOCABULARY)


def _tiny_batch(rng: Generator) -> Batch:
    x = rng.random((50, 1), dtype=np.float32)
    return x, x * x


def _mlp_batch(rng: Generator) -> Batch:
    return noise(rng, 128, MLP_WIDTHS[0]), _labels(rng, CLASSES, 128)


def _norm_batch(rng: Generator) -> Batch:
    shape = (32, NORM_CHANNELS, 56, 56)
    return noise(rng, *shape), noise(rng, *shape)


def _resnet_batch(rng: Generator) -> Batch:
    return noise(rng, 16, 3, 128, 128), _labels(rng, CLASSES, 16)


def _gpt_batch(rng: Generator) -> Batch:
    text = _labels(rng, GPT_VOCABULARY, 8, GPT_TOKENS + 1)
    return text[:, :-1].copy(), text[:, 1:].flatten()


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload(
            "tiny", "mse", "sgd", lambda rng: _perceptron_weights(rng, TINY_WIDTHS), _tiny_batch
        ),
        Workload(
            "mlp",
            "cross_entropy",
            "sgd",
            lambda rng: _perceptron_weights(rng, MLP_WIDTHS),
            _mlp_batch,
        ),
        Workload("norm", "mse", "sgd", _norm_weights, _norm_batch, has_images=True),
        Workload(
            "resnet18", "cross_entropy", "sgd", _resnet_weights, _resnet_batch, has_images=True
        ),
        Workload("gpt", "cross_entropy", "adam", _gpt_weights, _gpt_batch),
    )
}
