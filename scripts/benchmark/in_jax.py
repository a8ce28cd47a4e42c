"""The workloads in JAX: the whole step is one `jit` function, and its state is donated."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from scripts.benchmark import odd_workloads as odd
from scripts.benchmark import workloads as spec
from scripts.benchmark.jax_layers import Layers, Tree
from scripts.benchmark.workloads import Array, Batch, Weights, Workload

# The defaults of the other frameworks' optimizers.
ADAM_BETAS = (0.9, 0.999)
ADAM_EPS = 1e-8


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


def gpt(layers: Layers, text: jax.Array, depth: int) -> jax.Array:
    x = layers.weights["token.weight"][text] + layers.weights["position.weight"]
    x = x.reshape(-1, spec.GPT_WIDTH)
    for number in range(depth):
        block = f"blocks.{number}"
        qkv = layers.linear(f"{block}.qkv", layers.layer_norm(f"{block}.attention_norm", x))
        x = x + layers.linear(f"{block}.project", attend(qkv, len(text)))
        hidden = layers.linear(f"{block}.expand", layers.layer_norm(f"{block}.mlp_norm", x))
        x = x + layers.linear(f"{block}.contract", jax.nn.gelu(hidden, approximate=False))
    return layers.linear("head", layers.layer_norm("norm", x))


def mobilenet(layers: Layers, x: jax.Array, depth: int) -> jax.Array:
    x = jax.nn.relu6(layers.conv_norm("stem", x, 2))
    for number, (*_, stride) in enumerate(odd.mobilenet_blocks(depth)):
        block = f"blocks.{number}"
        y = jax.nn.relu6(layers.conv_norm(f"{block}.expand", x, 1))
        y = layers.depthwise(f"{block}.depthwise.conv", y, stride)
        y = jax.nn.relu6(layers.batch_norm(f"{block}.depthwise.norm", y))
        y = layers.conv_norm(f"{block}.project", y, 1)
        x = x + y if y.shape == x.shape else y
    return layers.linear("head", x.mean(layers.pixel_axes))


def unet(layers: Layers, x: jax.Array) -> jax.Array:
    def double_conv(name: str, x: jax.Array) -> jax.Array:
        return jax.nn.relu(layers.conv(f"{name}.2", jax.nn.relu(layers.conv(f"{name}.0", x))))

    skips: list[jax.Array] = []
    for level in range(len(odd.UNET_DOWN)):
        x = layers.max_pool(skips[-1], 2, stride=2, padding=0) if skips else x
        skips.append(double_conv(f"down.{level}", x))
    x = skips.pop()
    for level in range(len(odd.UNET_UP)):
        enlarged = layers.conv_transpose(f"enlarge.{level}", x, 2)
        x = double_conv(
            f"up.{level}", jnp.concat([skips.pop(), enlarged], axis=layers.channel_axis)
        )
    return jnp.moveaxis(layers.conv("head", x), layers.channel_axis, -1)


def lstm(layers: Layers, text: jax.Array) -> jax.Array:
    weights = layers.weights

    def advance(state: tuple[jax.Array, jax.Array], from_input: jax.Array) -> Any:
        hidden, cell = state
        gates = from_input + hidden @ weights["lstm.weight_hh_l0"]
        write, keep, candidate, read = jnp.split(gates, 4, axis=1)
        cell = jax.nn.sigmoid(keep) * cell + jax.nn.sigmoid(write) * jnp.tanh(candidate)
        hidden = jax.nn.sigmoid(read) * jnp.tanh(cell)
        return (hidden, cell), hidden

    bias = weights["lstm.bias_ih_l0"] + weights["lstm.bias_hh_l0"]
    from_inputs = weights["token.weight"][text] @ weights["lstm.weight_ih_l0"] + bias
    start = jnp.zeros((text.shape[1], odd.LSTM_HIDDEN))
    _, outputs = lax.scan(advance, (start, start), from_inputs)
    return layers.linear("head", outputs.reshape(-1, odd.LSTM_HIDDEN))


# Each takes the workload's depth last.
MODELS: dict[str, Callable[[Layers, jax.Array, int], jax.Array]] = {
    "tiny": lambda layers, x, _: perceptron(layers, x, spec.TINY_WIDTHS),
    "mlp": lambda layers, x, depth: perceptron(layers, x, spec.mlp_widths(depth)),
    "norm": lambda layers, x, _: norms(layers, x),
    "resnet18": lambda layers, x, _: resnet18(layers, x),
    "gpt": gpt,
    "mobilenet": mobilenet,
    "unet": lambda layers, x, _: unet(layers, x),
    "lstm": lambda layers, x, _: lstm(layers, x),
}


def mse(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    return jnp.square(outputs - targets).mean()


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], axis=-1).mean()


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
            outputs = MODELS[self.workload.name](layers, inputs, self.workload.depth)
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
