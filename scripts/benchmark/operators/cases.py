"""The operators that are timed, with their shapes and their data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scripts.benchmark.draw import Array, noise

Shape = tuple[int, ...]

FORWARD, BACKWARD = "forward", "backward"
TO_CHANNELS_FIRST, TO_CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)
_NEED_POSITIVE = ("divide", "log", "sqrt", "pow")


@dataclass(frozen=True)
class Case:
    """`operator(*inputs, *settings)`, which each library spells in its own way.

    With `channels_last`, the first input and the result lie in memory as `[N, H, W, C]`.
    """

    group: str
    operator: str
    shapes: tuple[Shape, ...]
    settings: tuple[Any, ...] = ()
    note: str = ""
    channels_last: bool = False

    @property
    def name(self) -> str:
        shapes = ("x".join(map(str, shape)) for shape in self.shapes)
        words = [self.operator, *shapes, self.note, "nhwc" * self.channels_last]
        return " ".join(filter(None, words))

    def inputs(self) -> list[Array]:
        """Not centred on zero, so that sums do not cancel and can be compared."""
        rng, centre = np.random.default_rng(0), 2 if self.operator in _NEED_POSITIVE else 0.25
        first, *others = (noise(rng, *shape) + centre for shape in self.shapes)
        return [first.transpose(TO_CHANNELS_LAST).copy() if self.channels_last else first, *others]

    def indices(self) -> list[Array]:
        """An input without a gradient. An assigning scatter's name no element twice."""
        if self.group != "indexing":
            return []
        rng, shape, axis = np.random.default_rng(1), self.shapes[0], self.settings[0]
        if self.operator == "scatter":
            return [rng.random(shape).argsort(axis).astype("int32")]
        return [rng.integers(shape[axis], size=shape, dtype="int32")]


def output_gradient(shape: Shape) -> Array:
    return noise(np.random.default_rng(2), *shape) + 0.25


def _elementwise() -> list[Case]:
    shape = (1000, 1001)
    unary = ("relu", "exp", "log", "sqrt", "tanh", "sigmoid", "gelu", "sin", "cos")
    binary = ("add", "multiply", "divide", "maximum", "pow")
    return [
        *(Case("elementwise", name, (shape,)) for name in unary),
        *(Case("elementwise", name, (shape, shape)) for name in binary),
        *(Case("elementwise", "multiply", ((size,), (size,))) for size in (1001, 8_000_001)),
    ]


def _broadcast() -> list[Case]:
    pairs = [
        ((1000, 1001), (1001,)),
        ((1000, 1001), (1000, 1)),
        ((1000, 1), (1, 1001)),
        ((16, 64, 31, 31), (64, 1, 1)),
        ((300_000, 3), (3,)),
    ]
    return [Case("broadcast", "multiply", pair) for pair in pairs]


def _reductions() -> list[Case]:
    cube, every_axis = (64, 129, 255), [(0,), (1,), (2,), (0, 1, 2)]
    listed: list[tuple[str, Shape, Shape]]
    listed = [(name, cube, axes) for name in ("sum", "max") for axes in every_axis]
    listed += [("sum", (300_000, 3), (axis,)) for axis in (0, 1)]
    listed += [("mean", (16, 64, 31, 31), (0, 2, 3))]
    listed += [("softmax", (1000, 1001), (axis,)) for axis in (0, 1)]
    return [
        Case("reduction", name, (shape,), (axes,), "over " + ",".join(map(str, axes)))
        for name, shape, axes in listed
    ]


def _transposes() -> list[Case]:
    listed = [
        ((1024, 1024), (1, 0)),
        ((1000, 1001), (1, 0)),
        ((16, 64, 31, 31), TO_CHANNELS_LAST),
        ((16, 31, 31, 64), TO_CHANNELS_FIRST),
        ((16, 128, 8, 64), (0, 2, 1, 3)),
    ]
    alone = [
        Case("transpose", "transpose", (shape,), (order,), "to " + ",".join(map(str, order)))
        for shape, order in listed
    ]
    squares = [((size, size),) * 2 for size in (1001, 1024)]
    return alone + [Case("transpose", "multiply_transposed", shapes) for shapes in squares]


def _indexing() -> list[Case]:
    return [
        Case("indexing", name, ((500, 1001),) * inputs, (axis,), f"along {axis}")
        for name, inputs in (("gather", 1), ("scatter", 2), ("scatter_add", 2))
        for axis in (0, 1)
    ]


def _pooling() -> list[Case]:
    """The settings are the window's size, its stride and the padding."""
    return [
        Case("pooling", name, ((8, 64, 56, 56),), window, f"{window[0]} stride {window[1]}", last)
        for name in ("max_pool", "avg_pool")
        for window in ((2, 2, 0), (3, 2, 1))
        for last in (False, True)
    ]


def _matmuls() -> list[Case]:
    pairs = [
        ((33, 65), (65, 17)),
        ((256, 256), (256, 256)),
        ((1024, 1024), (1024, 1024)),
        ((333, 517), (517, 259)),
        ((1, 2048), (2048, 1000)),
        ((2048, 2048), (2048, 1)),
        ((8, 1024), (1024, 1024)),
        ((8192, 64), (64, 10)),
        ((32, 16384), (16384, 32)),
        ((1024, 8), (8, 1024)),
        ((32, 128, 64), (32, 64, 128)),
        ((1000, 9, 16), (1000, 16, 9)),
    ]
    return [Case("matmul", "matmul", pair) for pair in pairs]


def _convolutions() -> list[Case]:
    """The setting is the stride. The filters tell the groups, and the padding is half of them."""
    listed = [
        ((4, 3, 224, 224), (64, 3, 7, 7), 2),
        ((32, 1, 28, 28), (16, 1, 5, 5), 1),
        ((4, 64, 56, 56), (64, 64, 3, 3), 1),
        ((4, 512, 7, 7), (512, 512, 3, 3), 1),
        ((1, 128, 28, 28), (128, 128, 3, 3), 1),
        ((5, 37, 29, 31), (53, 37, 3, 3), 1),
        ((4, 64, 56, 56), (128, 64, 3, 3), 2),
        ((4, 256, 28, 28), (128, 256, 1, 1), 1),
        ((4, 128, 28, 28), (256, 128, 1, 1), 2),
        ((4, 128, 28, 28), (128, 4, 3, 3), 1),
        ((8, 96, 28, 28), (96, 1, 3, 3), 1),
        ((8, 96, 28, 28), (96, 1, 5, 5), 2),
    ]
    cases = [
        Case("convolution", "conv", (images, filters), (stride,), f"stride {stride}", last)
        for images, filters, stride in listed
        for last in ((False, True) if images[1] in (64, 96, 256) else (False,))
    ]
    # These are not padded.
    transposed = [((4, 128, 14, 14), (128, 64, size, size)) for size in (2, 3)]
    return cases + [
        Case("convolution", "conv_transpose", shapes, (2,), "stride 2") for shapes in transposed
    ]


CASES = {
    case.name: case
    for case in (
        *_elementwise(),
        *_broadcast(),
        *_reductions(),
        *_transposes(),
        *_indexing(),
        *_pooling(),
        *_matmuls(),
        *_convolutions(),
    )
}
