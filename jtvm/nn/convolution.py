"""Convolution layers."""

from __future__ import annotations

from jtvm import init
from jtvm.nn.arguments import check_divisible, count
from jtvm.nn.dense import initial_bias
from jtvm.nn.module import Module
from jtvm.ops.fused.convolution import conv2d, conv_transpose2d
from jtvm.ops.fused.windows import Size, pair, window
from jtvm.var import Var


class _Convolution(Module):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size,
        padding: Size,
        dilation: Size,
        groups: int,
    ) -> None:
        name = type(self).__name__
        self.in_channels = count(name, "in_channels", in_channels, least=1)
        self.out_channels = count(name, "out_channels", out_channels, least=1)
        sliding = window(name, kernel_size, stride, padding, dilation)
        self.kernel_size, self.stride, self.padding, self.dilation = sliding[:4]
        self.groups = count(name, "groups", groups, least=1)
        check_divisible(name, "in_channels", in_channels, groups)
        check_divisible(name, "out_channels", out_channels, groups)


class Conv2d(_Convolution):
    """Cross-correlation, from `[N, in_channels, H, W]` to `[N, out_channels, OH, OW]`.

    `OH = (H + 2 * padding - dilation * (KH - 1) - 1) // stride + 1`. `weight` is
    `[out_channels, in_channels / groups, KH, KW]`. It and `bias` start uniform in
    `±1 / sqrt(in_channels / groups * KH * KW)`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, dilation, groups)
        shape = (self.out_channels, self.in_channels // self.groups, *self.kernel_size)
        self.weight = init.invariant_uniform(shape)
        self.bias = initial_bias(self.out_channels, self.weight) if bias else None

    def execute(self, x: Var) -> Var:
        return conv2d(
            x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )


class ConvTranspose2d(_Convolution):
    """The transpose of `Conv2d`, from `[N, in_channels, H, W]` to `[N, out_channels, OH, OW]`.

    `OH = (H - 1) * stride - 2 * padding + dilation * (KH - 1) + output_padding + 1`. `weight` is
    `[in_channels, out_channels / groups, KH, KW]`. It and `bias` start uniform in
    `±1 / sqrt(out_channels / groups * KH * KW)`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size = 1,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, dilation, groups)
        self.output_padding = pair(type(self).__name__, "output_padding", output_padding, least=0)
        shape = (self.in_channels, self.out_channels // self.groups, *self.kernel_size)
        self.weight = init.invariant_uniform(shape)
        self.bias = initial_bias(self.out_channels, self.weight) if bias else None

    def execute(self, x: Var) -> Var:
        geometry = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return conv_transpose2d(x, self.weight, self.bias, *geometry)


Conv = Conv2d
ConvTranspose = ConvTranspose2d
conv = conv2d
conv_transpose = conv_transpose2d
