"""The workloads in JAX: the whole step is one `jit` function, and its state is donated."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from scripts.benchmark import workloads as spec
from scripts.benchmark.workloads import Array, Batch, Weights, Workload

Tree = dict[str, jax.Array]

# The defaults of the other frameworks' layers and optimizers.
NORM_EPS = 1e-5
NORM_MOMENTUM = 0.1
ADAM_BETAS = (0.9, 0.999)
ADAM_EPS = 1e-8


class Layers:
    """One forward pass. Layers find their weights by name, and leave new running statistics."""

    def __init__(self, weights: Tree, channels_last: bool) -> None:
        self.weights = weights
        self.statistics: Tree = {}
        self.channels_last = channels_last
        self.pixel_axes = (1, 2) if channels_last else (2, 3)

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

    def conv_norm(self, name: str, x: jax.Array, stride: int) -> jax.Array:
        filters = self.weights[f"{name}.conv.weight"]
        padding = len(filters) // 2
        layout = "NHWC" if self.channels_last else "NCHW"
        x = lax.conv_general_dilated(
            x,
            filters,
            (stride, stride),
            [(padding, padding)] * 2,
            dimension_numbers=(layout, "HWIO", layout),
        )
        return self.batch_norm(f"{name}.norm", x)

    def max_pool(self, x: jax.Array, size: int, stride: int, padding: int) -> jax.Array:
        def per_axis(on_pixels: Any, elsewhere: Any) -> list[Any]:
            return [on_pixels if axis in self.pixel_axes else elsewhere for axis in range(4)]

        paddings = per_axis((padding, padding), (0, 0))
        return lax.reduce_window(
            x, -math.inf, lax.max, per_axis(size, 1), per_axis(stride, 1), paddings
        )


def perceptron(layers: Layers, x: jax.Array, widths: tuple[int, ...]) -> jax.Array:
    x = layers.linear("0", x)
    for layer in range(1, len(widths) - 1):
        x = layers.linear(str(2 * layer), jax.nn.relu(x))
    return x


def norms(layers: Layers, x: jax.Array) -> jax.Array:
    hidden = jax.nn.silu(layers.group_norm("group_norm", x, spec.NORM_GROUPS))
    return jnp.tanh(layers.batch_norm("batch_norm", hidden)) + x


def resnet18(layers: Layers, x: jax.Array) -> jax.Array:
    x = layers.max_pool(jax.nn.relu(layers.conv_norm("stem", x, 2)), 3, stride=2, padding=1)
    for number, (_, _, stride) in enumerate(spec.RESNET_BLOCKS):
        block = f"blocks.{number}"
        branch = jax.nn.relu(layers.conv_norm(f"{block}.first", x, stride))
        branch = layers.conv_norm(f"{block}.second", branch, 1)
        if stride != 1:
            x = layers.conv_norm(f"{block}.shortcut", x, stride)
        x = jax.nn.relu(branch + x)
    return layers.linear("head", x.mean(layers.pixel_axes))


def attend(qkv: jax.Array, batch: int) -> jax.Array:
    q, k, v = (
        part.reshape(batch, spec.GPT_TOKENS, spec.GPT_HEADS, -1).swapaxes(1, 2)
        for part in jnp.split(qkv, 3, axis=-1)
    )
    scores = q @ k.swapaxes(2, 3) * (1 / math.sqrt(q.shape[-1]))
    attention = jax.nn.softmax(jnp.where(np.tri(spec.GPT_TOKENS, dtype=bool), scores, -math.inf))
    return (attention @ v).swapaxes(1, 2).reshape(-1, spec.GPT_WIDTH)


def gpt(layers: Layers, text: jax.Array) -> jax.Array:
    x = layers.weights["token.weight"][text] + layers.weights["position.weight"]
    x = x.reshape(-1, spec.GPT_WIDTH)
    for number in range(spec.GPT_BLOCKS):
        block = f"blocks.{number}"
        qkv = layers.linear(f"{block}.qkv", layers.layer_norm(f"{block}.attention_norm", x))
        x = x + layers.linear(f"{block}.project", attend(qkv, len(text)))
        hidden = layers.linear(f"{block}.expand", layers.layer_norm(f"{block}.mlp_norm", x))
        x = x + layers.linear(f"{block}.contract", jax.nn.gelu(hidden, approximate=False))
    return layers.linear("head", layers.layer_norm("norm", x))


MODELS: dict[str, Callable[[Layers, jax.Array], jax.Array]] = {
    "tiny": lambda layers, x: perceptron(layers, x, spec.TINY_WIDTHS),
    "mlp": lambda layers, x: perceptron(layers, x, spec.MLP_WIDTHS),
    "norm": norms,
    "resnet18": resnet18,
    "gpt": gpt,
}


def mse(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    return jnp.square(outputs - targets).mean()


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], axis=1).mean()


def sgd(parameters: Tree, grads: Tree, velocity: Tree) -> tuple[Tree, Tree]:
    velocity = jax.tree.map(lambda v, g: spec.SGD_MOMENTUM * v + g, velocity, grads)
    return jax.tree.map(lambda p, v: p - spec.SGD_LR * v, parameters, velocity), velocity


AdamState = tuple[jax.Array, Tree, Tree]


def adam(parameters: Tree, grads: Tree, state: AdamState) -> tuple[Tree, AdamState]:
    beta1, beta2 = ADAM_BETAS
    steps, means, squares = state
    steps += 1
    means = jax.tree.map(lambda m, g: beta1 * m + (1 - beta1) * g, means, grads)
    squares = jax.tree.map(lambda s, g: beta2 * s + (1 - beta2) * g * g, squares, grads)
    rate = spec.ADAM_LR / (1 - beta1**steps)
    correction = 1 / (1 - beta2**steps)

    def move(parameter: jax.Array, mean: jax.Array, square: jax.Array) -> jax.Array:
        return parameter - rate * mean / (jnp.sqrt(square * correction) + ADAM_EPS)

    return jax.tree.map(move, parameters, means, squares), (steps, means, squares)


def stored_axes(name: str, rank: int) -> tuple[int, ...]:
    """The order in which JAX's libraries keep a weight: HWIO filters and [in, out] matrices."""
    if name in ("token.weight", "position.weight"):
        return (0, 1)
    return {1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}[rank]


class JaxTrainer:
    def __init__(self, workload: Workload, *, channels_last: bool) -> None:
        self.workload = workload
        self.channels_last = channels_last
        parameters: Weights = {}
        statistics: Weights = {}
        for name, values in workload.weights().items():
            tree = statistics if ".running_" in name else parameters
            tree[name] = values.transpose(stored_axes(name, values.ndim))

        def zeros() -> Weights:
            return {name: np.zeros(values.shape, np.float32) for name, values in parameters.items()}

        moments = zeros() if workload.optimizer == "sgd" else (np.float32(0), zeros(), zeros())
        self.state = jax.device_put((parameters, statistics, moments), may_alias=False)
        self.advance = jax.jit(self._advance, donate_argnums=0)

    def _advance(self, state: Any, inputs: jax.Array, targets: jax.Array) -> tuple[Any, jax.Array]:
        parameters, statistics, moments = state
        if self.channels_last:
            inputs = inputs.transpose(0, 2, 3, 1)
            if targets.ndim == 4:
                targets = targets.transpose(0, 2, 3, 1)

        def forward(parameters: Tree) -> tuple[jax.Array, Tree]:
            layers = Layers(parameters | statistics, self.channels_last)
            outputs = MODELS[self.workload.name](layers, inputs)
            loss = mse if self.workload.loss == "mse" else cross_entropy
            return loss(outputs, targets), layers.statistics

        (loss, statistics), grads = jax.value_and_grad(forward, has_aux=True)(parameters)
        update = sgd if self.workload.optimizer == "sgd" else adam
        parameters, moments = update(parameters, grads, moments)
        return (parameters, statistics, moments), loss

    def upload(self, batch: Batch) -> tuple[jax.Array, ...]:
        return tuple(jax.device_put(values).block_until_ready() for values in batch)

    def step(self, inputs: jax.Array, targets: jax.Array) -> float:
        self.state, loss = self.advance(self.state, inputs, targets)
        return float(loss)  # waits for the whole call, new state included

    def weights(self) -> Iterator[tuple[str, Array]]:
        parameters, statistics, _ = self.state
        for name, value in (parameters | statistics).items():
            yield name, np.array(value).transpose(np.argsort(stored_axes(name, value.ndim)))
