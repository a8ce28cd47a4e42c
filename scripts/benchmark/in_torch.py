"""The workloads in PyTorch, eager or under `torch.compile`."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from scripts.benchmark import workloads as spec
from scripts.benchmark.workloads import Array, Batch, Workload


def perceptron(widths: tuple[int, ...]) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


class Norms(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.group_norm = nn.GroupNorm(spec.NORM_GROUPS, spec.NORM_CHANNELS)
        self.batch_norm = nn.BatchNorm2d(spec.NORM_CHANNELS)

    def forward(self, x: Tensor) -> Tensor:
        return self.batch_norm(functional.silu(self.group_norm(x))).tanh_() + x


class ConvNorm(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride=stride, padding=size // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = ConvNorm(inputs, outputs, 3, stride)
        self.second = ConvNorm(outputs, outputs, 3, 1)
        self.shortcut = ConvNorm(inputs, outputs, 1, stride) if stride != 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        branch = self.second(self.first(x).relu_())
        return branch.add_(self.shortcut(x)).relu_()


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = ConvNorm(3, spec.RESNET_STEM, 7, 2)
        self.max_pool = nn.MaxPool2d(3, stride=2, padding=1)
        self.blocks = nn.Sequential(*(ResidualBlock(*block) for block in spec.RESNET_BLOCKS))
        self.average_pool = nn.AdaptiveAvgPool2d(1)
        self.head = nn.Linear(spec.RESNET_FEATURES, spec.CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        x = self.blocks(self.max_pool(self.stem(x).relu_()))
        return self.head(self.average_pool(x).flatten(1))


class TransformerBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.project = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 4 * width)
        self.contract = nn.Linear(4 * width, width)

    def attend(self, x: Tensor) -> Tensor:
        batch, tokens, width = x.shape
        q, k, v = (
            part.view(batch, tokens, spec.GPT_HEADS, -1).transpose(1, 2)
            for part in self.qkv(x).split(width, dim=2)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.project(mixed.transpose(1, 2).reshape(batch, tokens, width))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attend(self.attention_norm(x))
        return x + self.contract(functional.gelu(self.expand(self.mlp_norm(x))))


class GPT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        width = spec.GPT_WIDTH
        self.token = nn.Embedding(spec.GPT_VOCABULARY, width)
        self.position = nn.Embedding(spec.GPT_TOKENS, width)
        self.blocks = nn.Sequential(*(TransformerBlock(width) for _ in range(spec.GPT_BLOCKS)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, spec.GPT_VOCABULARY)

    def forward(self, text: Tensor) -> Tensor:
        x = self.token(text) + self.position(torch.arange(text.shape[1]))
        return self.head(self.norm(self.blocks(x))).reshape(-1, spec.GPT_VOCABULARY)


MODELS: dict[str, Callable[[], nn.Module]] = {
    "tiny": lambda: perceptron(spec.TINY_WIDTHS),
    "mlp": lambda: perceptron(spec.MLP_WIDTHS),
    "norm": Norms,
    "resnet18": ResNet18,
    "gpt": GPT,
}


class TorchTrainer:
    def __init__(self, workload: Workload, *, compiled: bool, channels_last: bool) -> None:
        self.model = MODELS[workload.name]()
        self.model.load_state_dict(
            {name: torch.from_numpy(values) for name, values in workload.weights().items()}
        )
        self.channels_last = channels_last
        if channels_last:
            self.model.to(memory_format=torch.channels_last)
        self.loss = functional.mse_loss if workload.loss == "mse" else functional.cross_entropy
        self.forward = torch.compile(self._forward, fullgraph=True) if compiled else self._forward
        parameters = self.model.parameters()
        self.optimizer = (
            torch.optim.SGD(parameters, lr=spec.SGD_LR, momentum=spec.SGD_MOMENTUM, fused=True)
            if workload.optimizer == "sgd"
            else torch.optim.Adam(parameters, lr=spec.ADAM_LR, fused=True)
        )

    def _forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        if self.channels_last:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
            if targets.ndim == 4:
                targets = targets.contiguous(memory_format=torch.channels_last)
        return self.loss(self.model(inputs), targets)

    def upload(self, batch: Batch) -> tuple[Tensor, ...]:
        return tuple(
            torch.tensor(values, dtype=torch.int64 if values.dtype.kind == "i" else torch.float32)
            for values in batch
        )

    def step(self, inputs: Tensor, targets: Tensor) -> float:
        self.optimizer.zero_grad()
        loss = self.forward(inputs, targets)
        loss.backward()
        self.optimizer.step()
        return float(loss.item())

    def weights(self) -> Iterator[tuple[str, Array]]:
        for name, value in self.model.state_dict().items():
            yield name, value.numpy()
