"""Residual networks (He et al., 2015), with their grouped and wide forms.

Parameters have torchvision's names and shapes, so its state dicts load.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jtvm import init, nn
from jtvm.errors import ArgumentError, ShapeError
from jtvm.var import Var

NormLayer = Callable[[int], nn.Module]

_STEM_CHANNELS = 64
_STAGE_PLANES = (64, 128, 256, 512)
_PLAIN_WIDTH = 64


def _conv(
    inputs: int, outputs: int, size: int, stride: int = 1, dilation: int = 1, groups: int = 1
) -> nn.Conv2d:
    """Padded so that only the stride shrinks the image. The norm that follows supplies the bias."""
    padding = size // 2 * dilation
    layer = nn.Conv2d(inputs, outputs, size, stride, padding, dilation, groups, bias=False)
    init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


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
        self.conv1, self.bn1 = _conv(inplanes, planes, 3, stride), norm(planes)
        self.relu = nn.ReLU()
        self.conv2, self.bn2 = _conv(planes, planes, 3), norm(planes)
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
        self.conv1, self.bn1 = _conv(inplanes, width, 1), norm(width)
        self.conv2, self.bn2 = _conv(width, width, 3, stride, dilation, groups), norm(width)
        self.conv3, self.bn3 = _conv(width, outputs, 1), norm(outputs)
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
        self.conv1, self.bn1 = _conv(3, _STEM_CHANNELS, 7, stride=2), norm(_STEM_CHANNELS)
        self.relu = nn.ReLU()
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)

        stages: list[nn.Module] = []
        channels, dilation = _STEM_CHANNELS, 1
        for planes, count, dilates in zip(_STAGE_PLANES, layers, (False, *dilated), strict=True):
            stride = 2 if stages and not dilates else 1
            outputs = planes * block.expansion
            shortcut = None
            if stride != 1 or channels != outputs:
                shortcut = nn.Sequential(_conv(channels, outputs, 1, stride), norm(outputs))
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
        if x.ndim != 4:
            raise ShapeError(f"ResNet: the input needs shape [N, C, H, W], not {list(x.shape)}")
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.avgpool(x).flatten(1))

    def load_state_dict(self, params: Mapping[str, Any], strict: bool = False) -> None:
        """As `Module`'s, but passes over PyTorch's counts of batches, which no layer here uses."""
        if isinstance(params, Mapping):
            params = {k: v for k, v in params.items() if not k.endswith(".num_batches_tracked")}
        super().load_state_dict(params, strict)

    load_parameters = load_state_dict


def _published(
    block: type[BasicBlock | Bottleneck], layers: Sequence[int], **widths: Any
) -> Callable[..., ResNet]:
    def make(pretrained: bool = False, **options: Any) -> ResNet:
        """A published network with fresh weights. Keywords such as `num_classes` go to `ResNet`."""
        if pretrained:
            raise ArgumentError(
                "pretrained=True: jtvm ships no weights. Make the model without it, and load "
                "torchvision's: model.load_state_dict(torch.load(path), strict=True)"
            )
        return ResNet(block, layers, **widths | options)

    return make


resnet18 = Resnet18 = _published(BasicBlock, (2, 2, 2, 2))
resnet26 = Resnet26 = _published(Bottleneck, (1, 2, 4, 1))
resnet34 = Resnet34 = _published(BasicBlock, (3, 4, 6, 3))
resnet38 = Resnet38 = _published(Bottleneck, (2, 3, 5, 2))
resnet50 = Resnet50 = _published(Bottleneck, (3, 4, 6, 3))
resnet101 = Resnet101 = _published(Bottleneck, (3, 4, 23, 3))
resnet152 = Resnet152 = _published(Bottleneck, (3, 8, 36, 3))
resnext50_32x4d = Resnext50_32x4d = _published(
    Bottleneck, (3, 4, 6, 3), groups=32, width_per_group=4
)
resnext101_32x8d = Resnext101_32x8d = _published(
    Bottleneck, (3, 4, 23, 3), groups=32, width_per_group=8
)
wide_resnet50_2 = Wide_resnet50_2 = _published(Bottleneck, (3, 4, 6, 3), width_per_group=128)
wide_resnet101_2 = Wide_resnet101_2 = _published(Bottleneck, (3, 4, 23, 3), width_per_group=128)
