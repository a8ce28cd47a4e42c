"""Residual networks (He et al., 2015), with their grouped and wide forms.

Parameters have torchvision's names and shapes, so its state dicts load.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from jtvm import init, nn
from jtvm.errors import ArgumentError
from jtvm.models.blocks import conv, images
from jtvm.models.pretrained import published
from jtvm.var import Var

NormLayer = Callable[[int], nn.Module]

_STEM_CHANNELS = 64
_STAGE_PLANES = (64, 128, 256, 512)
_PLAIN_WIDTH = 64


class BasicBlock(nn.Module):
    """Two 3x3 convolutions, added to the input or to `downsample` of it."""

    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = _PLAIN_WIDTH,
        dilation: int = 1,
        norm_layer: NormLayer | None = None,
    ) -> None:
        if (groups, base_width, dilation) != (1, _PLAIN_WIDTH, 1):
            raise ArgumentError(
                f"BasicBlock cannot be grouped, widened or dilated, but got groups={groups}, "
                f"base_width={base_width}, dilation={dilation}; use Bottleneck"
            )
        norm = norm_layer or nn.BatchNorm2d
        self.conv1, self.bn1 = conv(inplanes, planes, 3, stride), norm(planes)
        self.relu = nn.ReLU()
        self.conv2, self.bn2 = conv(planes, planes, 3), norm(planes)
        self.downsample = downsample
        self.stride = stride

    def execute(self, x: Var) -> Var:
        branch = self.relu(self.bn1(self.conv1(x)))
        branch = self.bn2(self.conv2(branch))
        return self.relu(branch + (x if self.downsample is None else self.downsample(x)))


class Bottleneck(nn.Module):
    """Convolutions of 1x1, 3x3 and 1x1, to `4 * planes` channels. The 3x3 one has the stride."""

    expansion = 4

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = _PLAIN_WIDTH,
        dilation: int = 1,
        norm_layer: NormLayer | None = None,
    ) -> None:
        norm = norm_layer or nn.BatchNorm2d
        width, outputs = planes * base_width // _PLAIN_WIDTH * groups, planes * self.expansion
        self.conv1, self.bn1 = conv(inplanes, width, 1), norm(width)
        self.conv2, self.bn2 = conv(width, width, 3, stride, dilation, groups), norm(width)
        self.conv3, self.bn3 = conv(width, outputs, 1), norm(outputs)
        self.relu = nn.ReLU()
        self.downsample = downsample
        self.stride = stride

    def execute(self, x: Var) -> Var:
        branch = self.relu(self.bn1(self.conv1(x)))
        branch = self.relu(self.bn2(self.conv2(branch)))
        branch = self.bn3(self.conv3(branch))
        return self.relu(branch + (x if self.downsample is None else self.downsample(x)))


class ResNet(nn.Module):
    """From images `[N, 3, H, W]` to scores `[N, num_classes]`, through four stages of `block`.

    `layers` counts each stage's blocks. The last three stages halve the image, or dilate their
    filters instead where `replace_stride_with_dilation` says so. With `zero_init_residual`, each
    block starts as its shortcut alone.
    """

    def __init__(
        self,
        block: type[BasicBlock | Bottleneck],
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: int = _PLAIN_WIDTH,
        replace_stride_with_dilation: Sequence[bool] | None = None,
        norm_layer: NormLayer | None = None,
    ) -> None:
        dilated = replace_stride_with_dilation or (False, False, False)
        if len(layers) != len(_STAGE_PLANES) or min(layers) < 1:
            raise ArgumentError(f"ResNet: layers needs 4 counts of at least 1, not {list(layers)}")
        if len(dilated) != 3:
            raise ArgumentError(
                f"ResNet: replace_stride_with_dilation needs 3 values, not {list(dilated)}"
            )
        norm = norm_layer or nn.BatchNorm2d
        self.conv1, self.bn1 = conv(3, _STEM_CHANNELS, 7, stride=2), norm(_STEM_CHANNELS)
        self.relu = nn.ReLU()
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)

        stages: list[nn.Module] = []
        channels, dilation = _STEM_CHANNELS, 1
        for planes, count, dilates in zip(_STAGE_PLANES, layers, (False, *dilated), strict=True):
            stride = 2 if stages and not dilates else 1
            outputs = planes * block.expansion
            shortcut = None
            if stride != 1 or channels != outputs:
                shortcut = nn.Sequential(conv(channels, outputs, 1, stride), norm(outputs))
            widths = groups, width_per_group
            first = block(channels, planes, stride, shortcut, *widths, dilation, norm)
            channels, dilation = outputs, dilation * (2 if dilates else 1)
            rest = [
                block(outputs, planes, 1, None, *widths, dilation, norm) for _ in range(1, count)
            ]
            stages.append(nn.Sequential(first, *rest))
        self.layer1, self.layer2, self.layer3, self.layer4 = stages

        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(channels, num_classes)
        if zero_init_residual:
            self._zero_last_norms()

    def _zero_last_norms(self) -> None:
        for module in self.modules():
            if isinstance(module, BasicBlock | Bottleneck):
                last: Any = module.bn3 if isinstance(module, Bottleneck) else module.bn2
                init.zero_(last.weight)

    def execute(self, x: Var) -> Var:
        x = self.maxpool(self.relu(self.bn1(self.conv1(images(self, x)))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.avgpool(x).flatten(1))


def _published(
    name: str,
    tag: str | None,
    block: type[BasicBlock | Bottleneck],
    layers: Sequence[int],
    **widths: Any,
) -> Callable[..., ResNet]:
    return published(name, partial(ResNet, block, layers, **widths), tag and f"timm/{name}.{tag}")


resnet18 = Resnet18 = _published("resnet18", "a1_in1k", BasicBlock, (2, 2, 2, 2))
resnet26 = Resnet26 = _published("resnet26", None, Bottleneck, (1, 2, 4, 1))
resnet34 = Resnet34 = _published("resnet34", "a1_in1k", BasicBlock, (3, 4, 6, 3))
resnet38 = Resnet38 = _published("resnet38", None, Bottleneck, (2, 3, 5, 2))
resnet50 = Resnet50 = _published("resnet50", "a1_in1k", Bottleneck, (3, 4, 6, 3))
resnet101 = Resnet101 = _published("resnet101", "a1_in1k", Bottleneck, (3, 4, 23, 3))
resnet152 = Resnet152 = _published("resnet152", "a1_in1k", Bottleneck, (3, 8, 36, 3))
resnext50_32x4d = Resnext50_32x4d = _published(
    "resnext50_32x4d", "a1_in1k", Bottleneck, (3, 4, 6, 3), groups=32, width_per_group=4
)
resnext101_32x8d = Resnext101_32x8d = _published(
    "resnext101_32x8d", "tv2_in1k", Bottleneck, (3, 4, 23, 3), groups=32, width_per_group=8
)
wide_resnet50_2 = Wide_resnet50_2 = _published(
    "wide_resnet50_2", "tv2_in1k", Bottleneck, (3, 4, 6, 3), width_per_group=128
)
wide_resnet101_2 = Wide_resnet101_2 = _published(
    "wide_resnet101_2", "tv2_in1k", Bottleneck, (3, 4, 23, 3), width_per_group=128
)
