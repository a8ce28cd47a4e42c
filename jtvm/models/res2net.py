"""Res2Net (Gao et al., 2019)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from jtvm import nn, ops
from jtvm.errors import ArgumentError
from jtvm.models.blocks import channel_means, conv, images, normed_conv
from jtvm.models.pretrained import published
from jtvm.var import Var

_STEM_CHANNELS = 64


class Bottle2neck(nn.Module):
    """A bottleneck whose middle is cut into `scale` slices, each added to the next one's input.

    The last slice is passed on. In the first block of a stage, whose `stype` is "stage", it is
    pooled, and the slices stay apart.
    """

    expansion = 4

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        baseWidth: int = 26,
        scale: int = 4,
        stype: str = "normal",
    ) -> None:
        self.width = width = planes * baseWidth // _STEM_CHANNELS
        self.scale, self.stype = scale, stype
        filtered, outputs = range(max(scale - 1, 1)), planes * self.expansion
        self.conv1, self.bn1 = normed_conv(inplanes, width * scale, 1)
        self.convs = nn.Sequential([conv(width, width, 3, stride) for _ in filtered])
        self.bns = nn.Sequential([nn.BatchNorm2d(width) for _ in filtered])
        self.pool = nn.AvgPool2d(3, stride, 1) if stype == "stage" else nn.Identity()
        self.conv3, self.bn3 = normed_conv(width * scale, outputs, 1)
        self.downsample = downsample

    def execute(self, x: Var) -> Var:
        hidden = nn.relu(self.bn1(self.conv1(x)))
        slices = [hidden[:, n * self.width : (n + 1) * self.width] for n in range(self.scale)]
        for n, (layer, norm) in enumerate(zip(self.convs, self.bns, strict=True)):
            is_chained = n > 0 and self.stype != "stage"
            slices[n] = nn.relu(norm(layer(slices[n] + slices[n - 1] if is_chained else slices[n])))
        if self.scale > 1:
            slices[-1] = self.pool(slices[-1])
        branch = self.bn3(self.conv3(ops.concat(slices, 1)))
        return nn.relu(branch + (x if self.downsample is None else self.downsample(x)))


class Res2Net(nn.Module):
    def __init__(
        self,
        block: type[Bottle2neck],
        layers: Sequence[int],
        baseWidth: int = 26,
        scale: int = 4,
        num_classes: int = 1000,
    ) -> None:
        if len(layers) != 4 or min(layers) < 1:
            raise ArgumentError(f"Res2Net: layers needs 4 counts of at least 1, not {list(layers)}")
        self.conv1, self.bn1 = normed_conv(3, _STEM_CHANNELS, 7, stride=2)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        make = partial(block, baseWidth=baseWidth, scale=scale)
        stages, inputs = [], _STEM_CHANNELS
        for number, count in enumerate(layers):
            planes, stride = _STEM_CHANNELS << number, 2 if number else 1
            outputs = planes * block.expansion
            shortcut = nn.Sequential(normed_conv(inputs, outputs, 1, stride))
            first = make(inputs, planes, stride, downsample=shortcut, stype="stage")
            stages.append(nn.Sequential(first, [make(outputs, planes) for _ in range(1, count)]))
            inputs = outputs
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.fc = nn.Linear(inputs, num_classes)

    def execute(self, x: Var) -> Var:
        x = self.maxpool(nn.relu(self.bn1(self.conv1(images(self, x)))))
        return self.fc(channel_means(self.layer4(self.layer3(self.layer2(self.layer1(x))))))


def _published(name: str, layers: Sequence[int]) -> Callable[..., Res2Net]:
    return published(name, partial(Res2Net, Bottle2neck, layers), f"timm/{name}_26w_4s.in1k")


res2net50 = _published("res2net50", (3, 4, 6, 3))
res2net101 = _published("res2net101", (3, 4, 23, 3))
