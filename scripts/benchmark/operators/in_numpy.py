"""The operators in NumPy, which has no gradients, and no `erf` for GELU."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from scripts.benchmark.draw import Array
from scripts.benchmark.operators.cases import FORWARD, TO_CHANNELS_FIRST, TO_CHANNELS_LAST, Case


def _softmax(x: Array, axes: tuple[int, ...]) -> Any:
    powers = np.exp(x - x.max(axes, keepdims=True))
    return powers / powers.sum(axes, keepdims=True)


def _scatter(x: Array, source: Array, index: Array, axis: int) -> Array:
    result = x.copy()
    np.put_along_axis(result, index, source, axis)
    return result


def _scatter_add(x: Array, source: Array, index: Array, axis: int) -> Array:
    result, positions = x.copy(), np.indices(index.shape, sparse=True)
    np.add.at(result, (*positions[:axis], index, *positions[axis + 1 :]), source)
    return result


def _windows(x: Array, fill: float, size: int, stride: int, padding: int) -> Array:
    """`[N, C, OH, OW, size, size]`."""
    if padding:
        x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * 2, constant_values=fill)
    return sliding_window_view(x, (size, size), (2, 3))[:, :, ::stride, ::stride]


def _pool(windows: Array, combine: np.ufunc) -> Any:
    return functools.reduce(combine, (windows[..., *tap] for tap in np.ndindex(windows.shape[4:])))


def _conv(x: Array, w: Array, stride: int) -> Any:
    groups, size = x.shape[1] // w.shape[1], w.shape[2]
    windows = _windows(x, 0, size, stride, size // 2)
    columns = windows.transpose(0, 1, 4, 5, 2, 3).reshape(len(x), groups, w[0].size, -1)
    y = w.reshape(groups, -1, w[0].size) @ columns
    return y.reshape(len(x), len(w), *windows.shape[2:4])


def _conv_transpose(x: Array, w: Array, stride: int) -> Array:
    (batch, channels, height, width), size = x.shape, w.shape[2]
    stamps = w.reshape(channels, -1).T @ x.reshape(batch, channels, -1)
    stamps = stamps.reshape(batch, -1, size, size, height, width)
    extents = [(extent - 1) * stride + size for extent in (height, width)]
    y = np.zeros((batch, w.shape[1], *extents), x.dtype)
    for down, across in itertools.product(range(size), repeat=2):
        y[..., down::stride, across::stride][..., :height, :width] += stamps[:, :, down, across]
    return y


# The others have their own name in NumPy.
OPERATORS: dict[str, Callable[..., Any]] = {
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softmax": _softmax,
    "transpose": lambda x, order: x.transpose(order).copy(),
    "multiply_transposed": lambda a, b: a * b.T,
    "gather": np.take_along_axis,
    "scatter": _scatter,
    "scatter_add": _scatter_add,
    "max_pool": lambda x, *window: _pool(_windows(x, -np.inf, *window), np.maximum),
    "avg_pool": lambda x, *window: _pool(_windows(x, 0, *window), np.add) / window[0] ** 2,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
}


def calls(case: Case) -> dict[str, Callable[[], Any]]:
    if case.operator == "gelu":
        return {}
    first, *rest = case.inputs()
    others = [*rest, *case.indices(), *case.settings]
    operator = OPERATORS.get(case.operator) or getattr(np, case.operator)

    def forward() -> list[Array]:
        if case.channels_last:
            y = operator(first.transpose(TO_CHANNELS_FIRST), *others)
            return [y.transpose(TO_CHANNELS_LAST)]
        return [operator(first, *others)]

    return {FORWARD: forward}


def to_numpy(result: Array) -> Array:
    return result
