"""Inference in JAX, as one `jit` function."""

import jax
import numpy as np

from scripts.benchmark.draw import Array
from scripts.benchmark.in_jax import stored_axes
from scripts.benchmark.inference.networks import STEM, blocks, folded_weights
from scripts.benchmark.jax_layers import Layers, Tree


class JaxPredictor:
    def __init__(self, network: str, *, channels_last: bool) -> None:
        self.network = network
        self.channels_last = channels_last
        self.weights = {
            name: jax.device_put(values.transpose(stored_axes(name, values.ndim)).copy())
            for name, values in folded_weights(network).items()
        }
        self.forward = jax.jit(self._forward)

    def _forward(self, weights: Tree, x: jax.Array) -> jax.Array:
        layers = Layers(weights, self.channels_last)
        x = x.transpose(0, 2, 3, 1) if self.channels_last else x
        x = jax.nn.relu(layers.conv(STEM.name, x, STEM.stride))
        x = layers.max_pool(x, 3, stride=2, padding=1)
        for (first, *rest), shortcut in blocks(self.network):
            y = layers.conv(first.name, x, first.stride)
            for conv in rest:
                y = layers.conv(conv.name, jax.nn.relu(y), conv.stride)
            x = jax.nn.relu(y + (layers.conv(shortcut.name, x, shortcut.stride) if shortcut else x))
        return layers.linear("fc", x.mean(layers.pixel_axes))

    def upload(self, images: Array) -> jax.Array:
        return jax.device_put(images).block_until_ready()

    def predict(self, images: jax.Array) -> Array:
        return np.asarray(self.forward(self.weights, images))
