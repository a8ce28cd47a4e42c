"""The layers that the models in JAX are written with."""

import itertools
import math
from typing import Any

import jax
from jax import lax
from jax import numpy as jnp

Tree = dict[str, jax.Array]

# The defaults of the other frameworks' layers.
NORM_EPS = 1e-5
NORM_MOMENTUM = 0.1


class Layers:
    """One forward pass. Layers find their weights by name, and leave new running statistics."""

    def __init__(self, weights: Tree, channels_last: bool) -> None:
        self.weights = weights
        self.statistics: Tree = {}
        self.channels_last = channels_last
        self.pixel_axes = (1, 2) if channels_last else (2, 3)
        self.channel_axis = 3 if channels_last else 1
        layout = "NHWC" if channels_last else "NCHW"
        self.dimensions = (layout, "HWIO", layout)

    def linear(self, name: str, x: jax.Array) -> jax.Array:
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def affine(self, name: str, x: jax.Array) -> jax.Array:
        shape = (-1, 1, 1) if x.ndim == 4 and not self.channels_last else (-1,)
        scale, shift = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return x * scale.reshape(shape) + shift.reshape(shape)

    def layer_norm(self, name: str, x: jax.Array) -> jax.Array:
        return self.affine(name, jax.nn.standardize(x, axis=-1, epsilon=NORM_EPS))

    def group_norm(self, name: str, x: jax.Array, groups: int) -> jax.Array:
        if self.channels_last:
            grouped, axes = x.reshape(len(x), -1, groups, x.shape[3] // groups), (1, 3)
        else:
            grouped, axes = x.reshape(len(x), groups, x.shape[1] // groups, -1), (2, 3)
        normal = jax.nn.standardize(grouped, axis=axes, epsilon=NORM_EPS)
        return self.affine(name, normal.reshape(x.shape))

    def batch_norm(self, name: str, x: jax.Array) -> jax.Array:
        axes = (0, *self.pixel_axes)
        mean = x.mean(axes, keepdims=True)
        variance = (x * x).mean(axes, keepdims=True) - mean * mean
        count = x.size // mean.size
        for key, value in (
            (f"{name}.running_mean", mean),
            (f"{name}.running_var", variance * (count / (count - 1))),
        ):
            old = self.weights[key]
            self.statistics[key] = old + NORM_MOMENTUM * (value.ravel() - old)
        return self.affine(name, (x - mean) * lax.rsqrt(variance + NORM_EPS))

    def conv(self, name: str, x: jax.Array, stride: int = 1) -> jax.Array:
        """Padded so that only the stride shrinks the image."""
        filters = self.weights[f"{name}.weight"]
        padding = len(filters) // 2
        x = lax.conv_general_dilated(
            x,
            filters,
            (stride, stride),
            [(padding, padding)] * 2,
            dimension_numbers=self.dimensions,
        )
        return self._with_bias(name, x)

    def depthwise(self, name: str, x: jax.Array, stride: int) -> jax.Array:
        """A sum of shifted images, which XLA trains several times faster than a grouped `conv`."""
        filters = self.weights[f"{name}.weight"]
        size, (height, width) = len(filters), (x.shape[axis] for axis in self.pixel_axes)
        padded = jnp.pad(x, [(size // 2 * (axis in self.pixel_axes),) * 2 for axis in range(4)])
        terms = []
        for down, across in itertools.product(range(size), repeat=2):
            rows = lax.slice_in_dim(padded, down, down + height, stride, self.pixel_axes[0])
            shifted = lax.slice_in_dim(rows, across, across + width, stride, self.pixel_axes[1])
            terms.append(shifted * self._per_channel(filters[down, across, 0]))
        return sum(terms)

    def conv_transpose(self, name: str, x: jax.Array, stride: int) -> jax.Array:
        x = lax.conv_transpose(
            x,
            self.weights[f"{name}.weight"],
            (stride, stride),
            "VALID",
            dimension_numbers=self.dimensions,
            transpose_kernel=True,
        )
        return self._with_bias(name, x)

    def _with_bias(self, name: str, x: jax.Array) -> jax.Array:
        bias = self.weights.get(f"{name}.bias")
        return x if bias is None else x + self._per_channel(bias)

    def _per_channel(self, values: jax.Array) -> jax.Array:
        return values if self.channels_last else values[:, None, None]

    def conv_norm(self, name: str, x: jax.Array, stride: int) -> jax.Array:
        return self.batch_norm(f"{name}.norm", self.conv(f"{name}.conv", x, stride))

    def max_pool(self, x: jax.Array, size: int, stride: int, padding: int) -> jax.Array:
        def per_axis(on_pixels: Any, elsewhere: Any) -> list[Any]:
            return [on_pixels if axis in self.pixel_axes else elsewhere for axis in range(4)]

        paddings = per_axis((padding, padding), (0, 0))
        return lax.reduce_window(
            x, -math.inf, lax.max, per_axis(size, 1), per_axis(stride, 1), paddings
        )
