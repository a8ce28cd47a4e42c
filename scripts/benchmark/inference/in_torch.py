"""Inference in PyTorch, eager or under `torch.compile` with frozen weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from scripts.benchmark.draw import Array, Weights
from scripts.benchmark.inference.networks import STEM, Block, Conv, blocks, folded_weights


def _loaded(layer: nn.Module, name: str, weights: Weights) -> nn.Module:
    layer.load_state_dict({k: torch.from_numpy(weights[f"{name}.{k}"]) for k in ("weight", "bias")})
    return layer


def _conv(conv: Conv, weights: Weights) -> nn.Module:
    layer = nn.Conv2d(conv.inputs, conv.outputs, conv.size, conv.stride, conv.size // 2)
    return _loaded(layer, conv.name, weights)


class Residual(nn.Module):
    def __init__(self, block: Block, weights: Weights) -> None:
        super().__init__()
        layers = []
        for conv in block.branch:
            layers += [_conv(conv, weights), nn.ReLU(inplace=True)]
        self.branch = nn.Sequential(*layers[:-1])
        self.shortcut = _conv(block.shortcut, weights) if block.shortcut else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x).add_(self.shortcut(x)).relu_()


class ResNet(nn.Module):
    def __init__(self, network: str, layout: torch.memory_format) -> None:
        super().__init__()
        weights = folded_weights(network)
        self.layout = layout
        self.stem = _conv(STEM, weights)
        self.blocks = nn.Sequential(*(Residual(block, weights) for block in blocks(network)))
        self.fc = _loaded(nn.Linear(*reversed(weights["fc.weight"].shape)), "fc", weights)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x.contiguous(memory_format=self.layout)).relu_()
        x = self.blocks(functional.max_pool2d(x, 3, stride=2, padding=1))
        return self.fc(functional.adaptive_avg_pool2d(x, 1).flatten(1))


class TorchPredictor:
    def __init__(self, network: str, *, compiled: bool, channels_last: bool) -> None:
        layout = torch.channels_last if channels_last else torch.contiguous_format
        self.model = ResNet(network, layout).eval().to(memory_format=layout)
        if compiled:
            # Dynamo, too, must know of freezing, so the option of torch.compile is not enough.
            from torch._inductor import config

            config.freezing = True
            self.model = torch.compile(self.model, fullgraph=True, dynamic=False)

    def upload(self, images: Array) -> Tensor:
        return torch.tensor(images)

    def predict(self, images: Tensor) -> Array:
        with torch.no_grad():
            scores: Array = self.model(images).numpy()
        return scores
