"""MobileNetV2 (Sandler et al., 2018)."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jtvm import nn
from jtvm.errors import ArgumentError
from jtvm.models.blocks import channel_means, images, normed_conv, rounded_width
from jtvm.models.pretrained import inverted_residual_converter, published
from jtvm.var import Var

# The expansion, channels, blocks and first stride of each stage.
_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
_STEM_CHANNELS, _LAST_CHANNELS = 32, 1280


def _unit(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
    return nn.Sequential(normed_conv(inputs, outputs, size, stride, groups), nn.ReLU6())


class InvertedResidual(nn.Module):
    """Widens, filters each channel and narrows. The input is added if it has the same shape."""

    def __init__(self, inp: int, oup: int, stride: int, expand_ratio: float) -> None:
        hidden = round(inp * expand_ratio)
        self.stride = stride
        self.use_res_connect = stride == 1 and inp == oup
        self.conv = nn.Sequential(
            [] if expand_ratio == 1 else [_unit(inp, hidden, 1)],
            _unit(hidden, hidden, 3, stride, groups=hidden),
            normed_conv(hidden, oup, 1),
        )

    def execute(self, x: Var) -> Var:
        return x + self.conv(x) if self.use_res_connect else self.conv(x)


class MobileNetV2(nn.Module):
    """`inverted_residual_setting` has the expansion, channels, blocks and stride of each stage."""

    def __init__(
        self,
        num_classes: int = 1000,
        width_mult: float = 1.0,
        inverted_residual_setting: Sequence[Sequence[int]] | None = None,
        round_nearest: int = 8,
        block: Callable[..., nn.Module] | None = None,
        dropout: float = 0.2,
    ) -> None:
        stages = _STAGES if inverted_residual_setting is None else inverted_residual_setting
        if not stages or any(len(stage) != 4 for stage in stages):
            raise ArgumentError(
                f"MobileNetV2: inverted_residual_setting needs rows of 4 numbers, not {stages}"
            )
        block = block or InvertedResidual
        inputs = rounded_width(_STEM_CHANNELS * width_mult, round_nearest)
        self.features = nn.Sequential(_unit(3, inputs, 3, stride=2))
        for expansion, channels, count, stride in stages:
            outputs = rounded_width(channels * width_mult, round_nearest)
            for _ in range(count):
                self.features.append(block(inputs, outputs, stride, expand_ratio=expansion))
                inputs, stride = outputs, 1
        self.last_channel = rounded_width(_LAST_CHANNELS * max(width_mult, 1), round_nearest)
        self.features.append(_unit(inputs, self.last_channel, 1))
        scores = nn.Linear(self.last_channel, num_classes)
        self.classifier = nn.Sequential(nn.Dropout(dropout), scores)

    def execute(self, x: Var) -> Var:
        return self.classifier(channel_means(self.features(images(self, x))))


_from_timm = inverted_residual_converter([count for _, _, count, _ in _STAGES[1:]])
mobilenet_v2 = published("mobilenet_v2", MobileNetV2, "timm/mobilenetv2_100.ra_in1k", _from_timm)
