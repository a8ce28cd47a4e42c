"""What every framework is given: the sizes, hyper-parameters, weights and batches of a workload.

Weights go by the names and shapes of a `state_dict`. Images are row-major NCHW.
"""

from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.random import Generator

from scripts.benchmark import draw
from scripts.benchmark import odd_workloads as odd
from scripts.benchmark.draw import Array as Array
from scripts.benchmark.draw import Batch as Batch
from scripts.benchmark.draw import Weights as Weights
from scripts.benchmark.draw import noise as noise

SGD_LR = 0.01
SGD_MOMENTUM = 0.9
ADAM_LR = 3e-4

# After a parameter's name, it names the optimizer's running average of its gradients.
MOMENTUM = ":momentum"

CLASSES = 10
TINY_WIDTHS = (1, 10, 1)
MLP_INPUTS = 784
MLP_HIDDEN = 512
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
class Setup:
    """Weights, running statistics, inputs, activations, gradients and the loss all have `dtype`."""

    device: Literal["cpu", "cuda"] = "cpu"
    dtype: Literal["float32", "bfloat16"] = "float32"
    allows_tf32: bool = False
    has_peers_on_cpu: bool = False


@dataclass(frozen=True)
class Workload:
    """`depth` counts the repeated layers of the models that can have more of them."""

    name: str
    loss: Literal["mse", "cross_entropy"]
    optimizer: Literal["sgd", "adam"]
    draw_weights: Callable[[Generator, int], Weights]
    draw_batch: Callable[[Generator, int], Batch]
    batch_size: int
    depth: int = 1
    has_images: bool = False
    setup: Setup = Setup()

    def weights(self) -> Weights:
        return self.draw_weights(np.random.default_rng(0), self.depth)

    def batch(self, number: int) -> Batch:
        """The inputs and targets of a step; the same in every process."""
        return self.draw_batch(np.random.default_rng(1 + number), self.batch_size)

    def to_json(self) -> list[Any]:
        """The arguments of `workload_from`."""
        return [self.name, self.batch_size, *astuple(self.setup)]


def mlp_widths(depth: int) -> tuple[int, ...]:
    return (MLP_INPUTS, *[MLP_HIDDEN] * depth, CLASSES)


def _perceptron_weights(rng: Generator, widths: tuple[int, ...]) -> Weights:
    weights: Weights = {}
    for layer in range(len(widths) - 1):
        # In a Sequential, the ReLUs take the odd numbers.
        weights |= draw.linear(rng, str(2 * layer), widths[layer], widths[layer + 1])
    return weights


def _tiny_weights(rng: Generator, depth: int) -> Weights:
    return _perceptron_weights(rng, TINY_WIDTHS)


def _mlp_weights(rng: Generator, depth: int) -> Weights:
    return _perceptron_weights(rng, mlp_widths(depth))


def _norm_weights(rng: Generator, depth: int) -> Weights:
    return draw.affine(rng, "group_norm", NORM_CHANNELS) | draw.batch_norm(
        rng, "batch_norm", NORM_CHANNELS
    )


def _resnet_weights(rng: Generator, depth: int) -> Weights:
    weights = draw.conv_norm(rng, "stem", 3, RESNET_STEM, 7)
    for number, (inputs, outputs, stride) in enumerate(RESNET_BLOCKS):
        block = f"blocks.{number}"
        weights |= draw.conv_norm(rng, f"{block}.first", inputs, outputs, 3)
        # Weak residual branches amplify rounding less, which lets the comparison be tighter.
        weights |= draw.conv_norm(rng, f"{block}.second", outputs, outputs, 3, scale=0.2)
        if stride != 1:
            weights |= draw.conv_norm(rng, f"{block}.shortcut", inputs, outputs, 1)
    return weights | draw.linear(rng, "head", RESNET_FEATURES, CLASSES)


def _gpt_weights(rng: Generator, depth: int) -> Weights:
    weights = {
        "token.weight": noise(rng, GPT_VOCABULARY, GPT_WIDTH, std=0.1),
        "position.weight": noise(rng, GPT_TOKENS, GPT_WIDTH, std=0.1),
    }
    for number in range(depth):
        block = f"blocks.{number}"
        weights |= draw.affine(rng, f"{block}.attention_norm", GPT_WIDTH)
        weights |= draw.linear(rng, f"{block}.qkv", GPT_WIDTH, 3 * GPT_WIDTH)
        weights |= draw.linear(rng, f"{block}.project", GPT_WIDTH, GPT_WIDTH)
        weights |= draw.affine(rng, f"{block}.mlp_norm", GPT_WIDTH)
        weights |= draw.linear(rng, f"{block}.expand", GPT_WIDTH, 4 * GPT_WIDTH)
        weights |= draw.linear(rng, f"{block}.contract", 4 * GPT_WIDTH, GPT_WIDTH)
    weights |= draw.affine(rng, "norm", GPT_WIDTH)
    return weights | draw.linear(rng, "head", GPT_WIDTH, GPT_VOCABULARY)


def _tiny_batch(rng: Generator, size: int) -> Batch:
    x = rng.random((size, 1), dtype=np.float32)
    return x, x * x


def _mlp_batch(rng: Generator, size: int) -> Batch:
    return noise(rng, size, MLP_INPUTS), draw.labels(rng, CLASSES, size)


def _norm_batch(rng: Generator, size: int) -> Batch:
    shape = (size, NORM_CHANNELS, 56, 56)
    return noise(rng, *shape), noise(rng, *shape)


def _resnet_batch(rng: Generator, size: int) -> Batch:
    return noise(rng, size, 3, 128, 128), draw.labels(rng, CLASSES, size)


def _gpt_batch(rng: Generator, size: int) -> Batch:
    text = draw.labels(rng, GPT_VOCABULARY, size, GPT_TOKENS + 1)
    return text[:, :-1].copy(), text[:, 1:].flatten()


_ALL = (
    Workload("tiny", "mse", "sgd", _tiny_weights, _tiny_batch, 50),
    Workload("mlp", "cross_entropy", "sgd", _mlp_weights, _mlp_batch, 128, depth=2),
    Workload("norm", "mse", "sgd", _norm_weights, _norm_batch, 32, has_images=True),
    Workload(
        "resnet18", "cross_entropy", "sgd", _resnet_weights, _resnet_batch, 16, has_images=True
    ),
    Workload("gpt", "cross_entropy", "adam", _gpt_weights, _gpt_batch, 8, depth=GPT_BLOCKS),
    Workload(
        "mobilenet",
        "cross_entropy",
        "sgd",
        odd.mobilenet_weights,
        odd.mobilenet_batch,
        13,
        depth=2,
        has_images=True,
    ),
    Workload("unet", "cross_entropy", "sgd", odd.unet_weights, odd.unet_batch, 5, has_images=True),
    Workload("lstm", "cross_entropy", "adam", odd.lstm_weights, odd.lstm_batch, 19),
)
WORKLOADS = {workload.name: workload for workload in _ALL}


def workload_from(name: str, batch_size: int, *setup: Any) -> Workload:
    return replace(WORKLOADS[name], batch_size=batch_size, setup=Setup(*setup))
