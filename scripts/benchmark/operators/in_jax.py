"""The operators in JAX, each direction as one `jit` function."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from scripts.benchmark.draw import Array
from scripts.benchmark.operators.cases import (
    BACKWARD,
    FORWARD,
    TO_CHANNELS_FIRST,
    TO_CHANNELS_LAST,
    Case,
    output_gradient,
)


def _along(index: jax.Array, axis: int) -> tuple[jax.Array, ...]:
    positions = jnp.indices(index.shape, sparse=True)
    return (*positions[:axis], index, *positions[axis + 1 :])


def _pool(x: jax.Array, start: float, combine: Any, window: tuple[int, ...]) -> jax.Array:
    size, stride, padding = window
    paddings = [(0, 0)] * 2 + [(padding, padding)] * 2
    return lax.reduce_window(
        x, start, combine, (1, 1, size, size), (1, 1, stride, stride), paddings
    )


def _conv(x: jax.Array, w: jax.Array, stride: int) -> jax.Array:
    paddings, groups = [(w.shape[2] // 2,) * 2] * 2, x.shape[1] // w.shape[1]
    return lax.conv_general_dilated(x, w, (stride, stride), paddings, feature_group_count=groups)


def _conv_transpose(x: jax.Array, w: jax.Array, stride: int) -> jax.Array:
    layouts = ("NCHW", "OIHW", "NCHW")
    return lax.conv_transpose(
        x, w, (stride, stride), "VALID", dimension_numbers=layouts, transpose_kernel=True
    )


# The others have their own name in `jax.numpy`.
OPERATORS: dict[str, Callable[..., jax.Array]] = {
    "relu": jax.nn.relu,
    "sigmoid": jax.nn.sigmoid,
    "gelu": lambda x: jax.nn.gelu(x, approximate=False),
    "softmax": jax.nn.softmax,
    "multiply_transposed": lambda a, b: a * b.T,
    "gather": jnp.take_along_axis,
    "scatter": lambda x, source, *where: x.at[_along(*where)].set(source, unique_indices=True),
    "scatter_add": lambda x, source, *where: x.at[_along(*where)].add(source),
    "max_pool": lambda x, *window: _pool(x, -math.inf, lax.max, window),
    "avg_pool": lambda x, *window: _pool(x, 0.0, lax.add, window) / window[0] ** 2,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
}


def calls(case: Case) -> dict[str, Callable[[], Any]]:
    inputs, indices = jax.device_put((case.inputs(), case.indices()))
    operator = OPERATORS.get(case.operator) or getattr(jnp, case.operator)

    def apply(inputs: list[jax.Array], indices: list[jax.Array]) -> jax.Array:
        others = [*inputs[1:], *indices, *case.settings]
        if case.channels_last:
            y = operator(inputs[0].transpose(TO_CHANNELS_FIRST), *others)
            return y.transpose(TO_CHANNELS_LAST)
        return operator(inputs[0], *others)

    def with_pullback(inputs: list[jax.Array], indices: list[jax.Array]) -> Any:
        return jax.vjp(lambda inputs: apply(inputs, indices), inputs)

    y, pullback = jax.jit(with_pullback)(inputs, indices)
    dy = jax.device_put(output_gradient(y.shape or (1,)).reshape(y.shape))
    forward, backward = jax.jit(apply), jax.jit(lambda pullback, dy: pullback(dy)[0])
    return {
        FORWARD: lambda: [forward(inputs, indices).block_until_ready()],
        BACKWARD: lambda: jax.block_until_ready(backward(pullback, dy)),
    }


def to_numpy(result: jax.Array) -> Array:
    return np.asarray(result)
