"""Three workloads whose sizes fill no vector and no tile: their sizes, weights and batches."""

import math
from itertools import pairwise

from numpy.random import Generator

from scripts.benchmark import draw
from scripts.benchmark.draw import Batch, Weights, noise

MOBILENET_STEM = 19
MOBILENET_EXPANSION = 5
# Output channels and depthwise filter size of each stage, which halves the image.
MOBILENET_STAGES = ((27, 3), (43, 5), (75, 3))
MOBILENET_FEATURES = MOBILENET_STAGES[-1][0]
MOBILENET_CLASSES = 37
MOBILENET_IMAGE = (83, 75)

UNET_WIDTHS = (18, 36, 72)
# Input and output channels of each level.
UNET_DOWN = tuple(pairwise((3, *UNET_WIDTHS)))
UNET_UP = tuple(pairwise(reversed(UNET_WIDTHS)))
UNET_CLASSES = 7
UNET_IMAGE = (60, 76)

LSTM_VOCABULARY = 1003
LSTM_EMBEDDING = 113
LSTM_HIDDEN = 211
LSTM_TOKENS = 27


def mobilenet_blocks(depth: int) -> list[tuple[int, int, int, int]]:
    """Input channels, output channels, filter size and stride of each, with `depth` in a stage."""
    blocks, inputs = [], MOBILENET_STEM
    for outputs, size in MOBILENET_STAGES:
        blocks += [(inputs, outputs, size, 2), *[(outputs, outputs, size, 1)] * (depth - 1)]
        inputs = outputs
    return blocks


def mobilenet_weights(rng: Generator, depth: int) -> Weights:
    weights = draw.conv_norm(rng, "stem", 3, MOBILENET_STEM, 3)
    for number, (inputs, outputs, size, stride) in enumerate(mobilenet_blocks(depth)):
        block, hidden = f"blocks.{number}", MOBILENET_EXPANSION * inputs
        weights |= draw.conv_norm(rng, f"{block}.expand", inputs, hidden, 1)
        weights |= draw.conv_norm(rng, f"{block}.depthwise", 1, hidden, size)
        scale = 0.2 if stride == 1 else 1
        weights |= draw.conv_norm(rng, f"{block}.project", hidden, outputs, 1, scale)
    return weights | draw.linear(rng, "head", MOBILENET_FEATURES, MOBILENET_CLASSES)


def mobilenet_batch(rng: Generator, size: int) -> Batch:
    return noise(rng, size, 3, *MOBILENET_IMAGE), draw.labels(rng, MOBILENET_CLASSES, size)


def unet_weights(rng: Generator, depth: int) -> Weights:
    weights: Weights = {}
    for side, levels in (("down", UNET_DOWN), ("up", UNET_UP)):
        for level, (inputs, outputs) in enumerate(levels):
            weights |= draw.conv(rng, f"{side}.{level}.0", inputs, outputs, 3)
            weights |= draw.conv(rng, f"{side}.{level}.2", outputs, outputs, 3)
    for level, (inputs, outputs) in enumerate(UNET_UP):
        weights[f"enlarge.{level}.weight"] = noise(rng, inputs, outputs, 2, 2, std=inputs**-0.5)
        weights[f"enlarge.{level}.bias"] = noise(rng, outputs, std=0.1)
    return weights | draw.conv(rng, "head", UNET_WIDTHS[0], UNET_CLASSES, 1)


def unet_batch(rng: Generator, size: int) -> Batch:
    return noise(rng, size, 3, *UNET_IMAGE), draw.labels(rng, UNET_CLASSES, size, *UNET_IMAGE)


def lstm_weights(rng: Generator, depth: int) -> Weights:
    weights = {"token.weight": noise(rng, LSTM_VOCABULARY, LSTM_EMBEDDING)}
    std = 1 / math.sqrt(3 * LSTM_HIDDEN)
    for source, inputs in (("ih", LSTM_EMBEDDING), ("hh", LSTM_HIDDEN)):
        weights[f"lstm.weight_{source}_l0"] = noise(rng, 4 * LSTM_HIDDEN, inputs, std=std)
        weights[f"lstm.bias_{source}_l0"] = noise(rng, 4 * LSTM_HIDDEN, std=std)
    return weights | draw.linear(rng, "head", LSTM_HIDDEN, LSTM_VOCABULARY)


def lstm_batch(rng: Generator, size: int) -> Batch:
    """Time is the first axis."""
    text = draw.labels(rng, LSTM_VOCABULARY, LSTM_TOKENS + 1, size)
    return text[:-1], text[1:].flatten()
