"""DenseNet-BC (Huang et al., 2016)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from jtvm import nn, ops
from jtvm.models.blocks import channel_means, conv, images
from jtvm.models.pretrained import published
from jtvm.var import Var


def _preactivated(suffix: str, inputs: int, outputs: int, size: int) -> dict[str, nn.Module]:
    return {
        f"norm{suffix}": nn.BatchNorm2d(inputs),
        f"relu{suffix}": nn.ReLU(),
        f"conv{suffix}": conv(inputs, outputs, size),
    }


class _DenseLayer(nn.Sequential):
    """Appends `growth` channels to its input."""

    def __init__(self, inputs: int, hidden: int, growth: int, drop_rate: float) -> None:
        first, second = _preactivated("1", inputs, hidden, 1), _preactivated("2", hidden, growth, 3)
        super().__init__(first, second, {"drop": nn.Dropout(drop_rate)})

    def execute(self, x: Var) -> Var:
        return ops.concat([x, super().execute(x)], 1)


class DenseNet(nn.Module):
    """Blocks of `block_config` layers. Between blocks, the channels and the image are halved."""

    def __init__(
        self,
        growth_rate: int = 32,
        block_config: Sequence[int] = (6, 12, 24, 16),
        num_init_features: int = 64,
        bn_size: int = 4,
        drop_rate: float = 0,
        num_classes: int = 1000,
    ) -> None:
        channels = num_init_features
        layers: dict[str, nn.Module] = {
            "conv0": conv(3, channels, 7, stride=2),
            "norm0": nn.BatchNorm2d(channels),
            "relu0": nn.ReLU(),
            "pool0": nn.MaxPool2d(3, 2, 1),
        }
        for number, count in enumerate(block_config, 1):
            block = layers[f"denseblock{number}"] = nn.Sequential()
            for position in range(1, count + 1):
                layer = _DenseLayer(channels, bn_size * growth_rate, growth_rate, drop_rate)
                block.add_module(f"denselayer{position}", layer)
                channels += growth_rate
            if number < len(block_config):
                halving = _preactivated("", channels, channels // 2, 1)
                layers[f"transition{number}"] = nn.Sequential(halving, {"pool": nn.AvgPool2d(2)})
                channels //= 2
        self.features = nn.Sequential(layers, {"norm5": nn.BatchNorm2d(channels)})
        self.classifier = nn.Linear(channels, num_classes)

    def execute(self, x: Var) -> Var:
        return self.classifier(channel_means(nn.relu(self.features(images(self, x)))))


def _published(depth: int, growth: int, blocks: Sequence[int]) -> Callable[..., DenseNet]:
    build = partial(DenseNet, growth, blocks, 2 * growth)
    return published(f"densenet{depth}", build, f"timm/densenet{depth}.tv_in1k")


densenet121 = _published(121, 32, (6, 12, 24, 16))
densenet161 = _published(161, 48, (6, 12, 36, 24))
densenet169 = _published(169, 32, (6, 12, 32, 32))
densenet201 = _published(201, 32, (6, 12, 48, 32))
