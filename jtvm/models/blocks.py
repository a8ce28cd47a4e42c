"""What the networks share."""

from __future__ import annotations

from typing import Any

from jtvm import init, nn
from jtvm.errors import ShapeError
from jtvm.var import Var


def conv(
    inputs: int, outputs: int, size: int, stride: int = 1, dilation: int = 1, groups: int = 1
) -> nn.Conv2d:
    """Padded so that only the stride shrinks the image. The norm that follows supplies the bias."""
    padding = size // 2 * dilation
    layer = nn.Conv2d(inputs, outputs, size, stride, padding, dilation, groups, bias=False)
    init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


def normed_conv(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1, momentum: float = 0.1
) -> list[nn.Module]:
    layer = conv(inputs, outputs, size, stride, groups=groups)
    return [layer, nn.BatchNorm2d(outputs, momentum=momentum)]


class BasicConv2d(nn.Module):
    """The unit of GoogLeNet and Inception: a convolution with these options, a norm, and ReLU."""

    def __init__(self, in_channels: int, out_channels: int, **options: Any) -> None:
        self.conv = nn.Conv2d(in_channels, out_channels, bias=False, **options)
        self.bn = nn.BatchNorm2d(out_channels, eps=1e-3)

    def execute(self, x: Var) -> Var:
        return nn.relu(self.bn(self.conv(x)))


def initialize_convolutions(model: nn.Module, mode: str = "fan_in") -> None:
    """He's initial values, which keep the size of the signal through many layers."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            init.kaiming_normal_(layer.weight, mode=mode, nonlinearity="relu")
            if layer.bias is not None:
                init.zero_(layer.bias)


def rounded_width(channels: float, multiple: int) -> int:
    """The nearest multiple, or the next if that would lose over a tenth of the channels."""
    nearest = max(1, int(channels / multiple + 0.5)) * multiple
    return nearest + multiple if nearest < 0.9 * channels else nearest


def images(model: nn.Module, x: Var) -> Var:
    if x.ndim != 4:
        name = type(model).__name__
        raise ShapeError(f"{name}: the input needs shape [N, C, H, W], not {list(x.shape)}")
    return x


def channel_means(x: Var) -> Var:
    return x.mean([2, 3])
