"""ResNet-18 and ResNet-50 as lists of layers, with weights under torchvision's names."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scripts.benchmark import draw
from scripts.benchmark.draw import Array, Weights, noise

CLASSES = 1000
NORM_EPS = 1e-5
# The blocks of each stage, and whether they are bottlenecks.
NETWORKS = {"resnet18": ((2, 2, 2, 2), False), "resnet50": ((3, 4, 6, 3), True)}


class Conv(NamedTuple):
    """A convolution and the batch norm after it."""

    name: str
    norm: str
    inputs: int
    outputs: int
    size: int
    stride: int = 1


class Block(NamedTuple):
    branch: list[Conv]
    shortcut: Conv | None


STEM = Conv("conv1", "bn1", 3, 64, 7, 2)


def _block(name: str, inputs: int, width: int, stride: int, is_bottleneck: bool) -> Block:
    if is_bottleneck:
        sizes = [(inputs, width, 1, 1), (width, width, 3, stride), (width, 4 * width, 1, 1)]
    else:
        sizes = [(inputs, width, 3, stride), (width, width, 3, 1)]
    branch = [Conv(f"{name}.conv{n}", f"{name}.bn{n}", *size) for n, size in enumerate(sizes, 1)]
    outputs = branch[-1].outputs
    shortcut = Conv(f"{name}.downsample.0", f"{name}.downsample.1", inputs, outputs, 1, stride)
    return Block(branch, shortcut if inputs != outputs else None)


def blocks(network: str) -> list[Block]:
    counts, is_bottleneck = NETWORKS[network]
    found, inputs = [], STEM.outputs
    for stage, count in enumerate(counts):
        for number in range(count):
            name, stride = f"layer{stage + 1}.{number}", 2 if stage and not number else 1
            found.append(_block(name, inputs, STEM.outputs << stage, stride, is_bottleneck))
            inputs = found[-1].branch[-1].outputs
    return found


def _convs(network: str) -> Iterator[Conv]:
    yield STEM
    for block in blocks(network):
        yield from filter(None, (*block.branch, block.shortcut))


def weights(network: str) -> Weights:
    rng, found = np.random.default_rng(0), {}
    # Weak residual branches keep the activations from growing with the depth.
    last = [block.branch[-1] for block in blocks(network)]
    for conv in _convs(network):
        found[f"{conv.name}.weight"] = draw.filters(rng, conv.inputs, conv.outputs, conv.size)
        found |= draw.affine(rng, conv.norm, conv.outputs, 0.3 if conv in last else 1)
        found[f"{conv.norm}.running_mean"] = noise(rng, conv.outputs, std=0.1)
        found[f"{conv.norm}.running_var"] = 1 + noise(rng, conv.outputs, std=0.1)
    return found | draw.linear(rng, "fc", last[-1].outputs, CLASSES)


def folded_weights(network: str) -> Weights:
    """With each batch norm folded into its convolution, as a careful user does before serving."""
    given = weights(network)
    folded = {name: given[name] for name in ("fc.weight", "fc.bias")}
    for conv in _convs(network):
        scale, shift, mean, variance = (
            given[f"{conv.norm}.{part}"]
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = scale / np.sqrt(variance + NORM_EPS)
        folded[f"{conv.name}.weight"] = given[f"{conv.name}.weight"] * scale[:, None, None, None]
        folded[f"{conv.name}.bias"] = shift - mean * scale
    return folded


def images(number: int, batch: int, size: int) -> Array:
    return noise(np.random.default_rng(1 + number), batch, 3, size, size)
