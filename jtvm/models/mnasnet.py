"""MnasNet-B1 (Tan et al., 2018)."""

from __future__ import annotations

from functools import partial

from jtvm import nn
from jtvm.errors import ArgumentError
from jtvm.models.blocks import channel_means, images, normed_conv, rounded_width
from jtvm.models.pretrained import inverted_residual_converter, published
from jtvm.var import Var

# The expansion, channels, blocks, first stride and filter size of each stage.
_STAGES = (
    (3, 24, 3, 2, 3),
    (3, 40, 3, 2, 5),
    (6, 80, 3, 2, 5),
    (6, 96, 2, 1, 3),
    (6, 192, 4, 2, 5),
    (6, 320, 1, 1, 3),
)
_STEM_CHANNELS, _LAST_CHANNELS = (32, 16), 1280
_MULTIPLE = 8

# The paper's running statistics decay by 0.9997.
_normed_conv = partial(normed_conv, momentum=1 - 0.9997)


def _separable(inputs: int, outputs: int, size: int, stride: int) -> list[nn.Module]:
    depthwise = _normed_conv(inputs, inputs, size, stride, groups=inputs)
    return [*depthwise, nn.ReLU(), *_normed_conv(inputs, outputs, 1)]


class _Block(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int, size: int, stride: int) -> None:
        self.apply_residual = stride == 1 and inputs == outputs
        self.layers = nn.Sequential(
            _normed_conv(inputs, hidden, 1), nn.ReLU(), _separable(hidden, outputs, size, stride)
        )

    def execute(self, x: Var) -> Var:
        return x + self.layers(x) if self.apply_residual else self.layers(x)


class MNASNet(nn.Module):
    """`alpha` scales the stages' channels, and with `scale_stem` the stem's, as in torchvision."""

    def __init__(
        self, alpha: float, num_classes: int = 1000, dropout: float = 0.2, scale_stem: bool = False
    ) -> None:
        if not alpha > 0:
            raise ArgumentError(f"MNASNet: alpha is above 0, not {alpha}")
        self.alpha, self.num_classes = alpha, num_classes
        stem_scale = alpha if scale_stem else 1
        stem, inputs = (rounded_width(n * stem_scale, _MULTIPLE) for n in _STEM_CHANNELS)
        layers = [*_normed_conv(3, stem, 3, 2), nn.ReLU(), *_separable(stem, inputs, 3, 1)]
        for expansion, channels, count, stride, size in _STAGES:
            stage, outputs = nn.Sequential(), rounded_width(channels * alpha, _MULTIPLE)
            for _ in range(count):
                stage.append(_Block(inputs, inputs * expansion, outputs, size, stride))
                inputs, stride = outputs, 1
            layers.append(stage)
        self.layers = nn.Sequential(layers, _normed_conv(inputs, _LAST_CHANNELS, 1), nn.ReLU())
        self.classifier = nn.Sequential(nn.Dropout(dropout), nn.Linear(_LAST_CHANNELS, num_classes))

    def execute(self, x: Var) -> Var:
        return self.classifier(channel_means(self.layers(images(self, x))))


_from_timm = inverted_residual_converter([stage[2] for stage in _STAGES])
mnasnet0_5 = published("mnasnet0_5", partial(MNASNet, 0.5))
mnasnet0_75 = published("mnasnet0_75", partial(MNASNet, 0.75))
mnasnet1_0 = published(
    "mnasnet1_0", partial(MNASNet, 1.0), "timm/mnasnet_100.rmsp_in1k", _from_timm
)
mnasnet1_3 = published("mnasnet1_3", partial(MNASNet, 1.3))
