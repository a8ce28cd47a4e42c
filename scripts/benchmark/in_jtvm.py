"""The workloads in jtvm."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

import jtvm as jt
from jtvm import nn
from scripts.benchmark import workloads as spec
from scripts.benchmark.workloads import Array, Batch, Workload


def perceptron(widths: tuple[int, ...]) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


class Norms(nn.Module):
    def __init__(self) -> None:
        self.group_norm = nn.GroupNorm(spec.NORM_GROUPS, spec.NORM_CHANNELS)
        self.batch_norm = nn.BatchNorm2d(spec.NORM_CHANNELS)

    def execute(self, x: jt.Var) -> jt.Var:
        return jt.tanh(self.batch_norm(nn.silu(self.group_norm(x)))) + x


class ConvNorm(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int) -> None:
        self.conv = nn.Conv2d(inputs, outputs, size, stride=stride, padding=size // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def execute(self, x: jt.Var) -> jt.Var:
        return self.norm(self.conv(x))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        self.first = ConvNorm(inputs, outputs, 3, stride)
        self.second = ConvNorm(outputs, outputs, 3, 1)
        self.shortcut = ConvNorm(inputs, outputs, 1, stride) if stride != 1 else None

    def execute(self, x: jt.Var) -> jt.Var:
        branch = self.second(nn.relu(self.first(x)))
        return nn.relu(branch + (x if self.shortcut is None else self.shortcut(x)))


class ResNet18(nn.Module):
    def __init__(self) -> None:
        self.stem = ConvNorm(3, spec.RESNET_STEM, 7, 2)
        self.max_pool = nn.MaxPool2d(3, stride=2, padding=1)
        self.blocks = nn.Sequential(*(ResidualBlock(*block) for block in spec.RESNET_BLOCKS))
        self.average_pool = nn.AdaptiveAvgPool2d(1)
        self.head = nn.Linear(spec.RESNET_FEATURES, spec.CLASSES)

    def execute(self, x: jt.Var) -> jt.Var:
        x = self.blocks(self.max_pool(nn.relu(self.stem(x))))
        return self.head(self.average_pool(x).reshape(x.shape[0], -1))


class TransformerBlock(nn.Module):
    def __init__(self, width: int) -> None:
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.project = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 4 * width)
        self.contract = nn.Linear(4 * width, width)
        self._visible = jt.array(np.tri(spec.GPT_TOKENS, dtype=bool))

    def attend(self, x: jt.Var) -> jt.Var:
        batch, tokens, width = x.shape
        q, k, v = (
            part.reshape(batch, tokens, spec.GPT_HEADS, -1).transpose(1, 2)
            for part in self.qkv(x).split(width, dim=2)
        )
        scores = q @ k.transpose(2, 3) * (1 / math.sqrt(q.shape[-1]))
        attention = nn.softmax(jt.where(self._visible, scores, -math.inf), dim=-1)
        return self.project((attention @ v).transpose(1, 2).reshape(batch, tokens, width))

    def execute(self, x: jt.Var) -> jt.Var:
        x = x + self.attend(self.attention_norm(x))
        return x + self.contract(nn.gelu(self.expand(self.mlp_norm(x))))


class GPT(nn.Module):
    def __init__(self) -> None:
        width = spec.GPT_WIDTH
        self.token = nn.Embedding(spec.GPT_VOCABULARY, width)
        self.position = nn.Embedding(spec.GPT_TOKENS, width)
        self.blocks = nn.Sequential(*(TransformerBlock(width) for _ in range(spec.GPT_BLOCKS)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, spec.GPT_VOCABULARY)

    def execute(self, text: jt.Var) -> jt.Var:
        x = self.token(text) + self.position(jt.arange(text.shape[1]))
        return self.head(self.norm(self.blocks(x))).reshape(-1, spec.GPT_VOCABULARY)


MODELS: dict[str, Callable[[], nn.Module]] = {
    "tiny": lambda: perceptron(spec.TINY_WIDTHS),
    "mlp": lambda: perceptron(spec.MLP_WIDTHS),
    "norm": Norms,
    "resnet18": ResNet18,
    "gpt": GPT,
}


class JtvmTrainer:
    def __init__(self, workload: Workload) -> None:
        self.model = MODELS[workload.name]()
        self.model.load_state_dict(workload.weights(), strict=True)
        self.loss = nn.mse_loss if workload.loss == "mse" else nn.cross_entropy_loss
        parameters = self.model.parameters()
        self.optimizer = (
            jt.optim.SGD(parameters, lr=spec.SGD_LR, momentum=spec.SGD_MOMENTUM)
            if workload.optimizer == "sgd"
            else jt.optim.Adam(parameters, lr=spec.ADAM_LR)
        )

    def upload(self, batch: Batch) -> tuple[jt.Var, ...]:
        return tuple(jt.array(values).stop_grad().sync() for values in batch)

    def step(self, inputs: jt.Var, targets: jt.Var) -> float:
        loss = self.loss(self.model(inputs), targets)
        self.optimizer.step(loss)
        return float(loss.item())

    def weights(self) -> Iterator[tuple[str, Array]]:
        for name, value in self.model.state_dict().items():
            yield name, value.numpy()
