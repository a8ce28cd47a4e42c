"""Convolution layers."""

from __future__ import annotations

from jtvm import init
from jtvm.errors import ArgumentError
from jtvm.nn.arguments import check_divisible, count
from jtvm.nn.convolving import conv1d, conv2d
from jtvm.nn.dense import Linear, initial_bias
from jtvm.nn.module import Module
from jtvm.ops.fused.convolution import convolve, convolve_transposed
from jtvm.ops.fused.padding import pad
from jtvm.ops.fused.windows import Padding, Size, check_images, sides, window
from jtvm.var import Var, as_var

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _Convolution(Module):
    _rank = 2

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size,
        dilation: Size,
        groups: int,
    ) -> None:
        name = type(self).__name__
        self.in_channels = count(name, "in_channels", in_channels, least=1)
        self.out_channels = count(name, "out_channels", out_channels, least=1)
        self.kernel_size = sides(name, "kernel_size", kernel_size, self._rank)
        self.stride = sides(name, "stride", stride, self._rank)
        self.dilation = sides(name, "dilation", dilation, self._rank)
        self.groups = count(name, "groups", groups, least=1)
        check_divisible(name, "in_channels", in_channels, groups)
        check_divisible(name, "out_channels", out_channels, groups)


class _Conv(_Convolution):
    padding_mode = "zeros"
    cover_all = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Padding = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        cover_all: bool = False,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, groups)
        name = type(self).__name__
        sliding = window(name, kernel_size, stride, padding, dilation, (1,) * self._rank)
        if padding_mode not in _PADDING_MODES:
            raise ArgumentError(
                f"{name}: padding_mode is one of {', '.join(_PADDING_MODES)}, not {padding_mode!r}"
            )
        self.padding: Padding = padding if isinstance(padding, str) else sliding.padding
        self.padding_mode = padding_mode
        self.cover_all = cover_all
        shape = (self.out_channels, self.in_channels // self.groups, *self.kernel_size)
        self.weight = init.invariant_uniform(shape)
        self.bias = initial_bias(self.out_channels, self.weight) if bias else None

    def execute(self, x: Var) -> Var:
        padding = self.padding
        if self.padding_mode != "zeros":
            x, padding = self._padded(as_var(x)), 0
        geometry = self.stride, padding, self.dilation, self.groups, self.cover_all
        return convolve(self._rank, x, self.weight, self.bias, *geometry)

    def _padded(self, x: Var) -> Var:
        name, shape = type(self).__name__, tuple(x.shape)
        shape = (1, *shape) if len(shape) == self._rank + 1 else shape
        check_images(name, shape, self._rank)
        geometry = self.kernel_size, self.stride, self.padding, self.dilation
        sliding = window(name, *geometry, shape[2:])
        ends = zip(sliding.padding[::-1], sliding.trailing[::-1], strict=True)
        return pad(x, [margin for both in ends for margin in both], self.padding_mode)


class Conv1d(_Conv):
    """`Conv2d` for `[N, in_channels, L]`."""

    _rank = 1


class Conv2d(_Conv):
    """Cross-correlation, from `[N, in_channels, H, W]` to `[N, out_channels, OH, OW]`.

    `OH = (H + 2 * padding - dilation * (KH - 1) - 1) / stride + 1`, rounded down, or up with
    `cover_all`. With the padding "same" it is `ceil(H / stride)`. `weight` is
    `[out_channels, in_channels / groups, KH, KW]`. It and `bias` start uniform in
    `±1 / sqrt(in_channels / groups * KH * KW)`.
    """


class Conv3d(_Conv):
    """`Conv2d` for `[N, in_channels, D, H, W]`."""

    _rank = 3


class _ConvTranspose(_Convolution):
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
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, groups)
        name = type(self).__name__
        self.padding = sides(name, "padding", padding, self._rank, least=0)
        self.output_padding = sides(name, "output_padding", output_padding, self._rank, least=0)
        shape = (self.in_channels, self.out_channels // self.groups, *self.kernel_size)
        self.weight = init.invariant_uniform(shape)
        self.bias = initial_bias(self.out_channels, self.weight) if bias else None

    def execute(self, x: Var, output_size: Size | None = None) -> Var:
        geometry = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return convolve_transposed(self._rank, x, self.weight, self.bias, *geometry, output_size)


class ConvTranspose1d(_ConvTranspose):
    """`ConvTranspose2d` for `[N, in_channels, L]`."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """The transpose of `Conv2d`, from `[N, in_channels, H, W]` to `[N, out_channels, OH, OW]`.

    `OH = (H - 1) * stride - 2 * padding + dilation * (KH - 1) + output_padding + 1`, unless the
    call gives an `output_size`. `weight` is `[in_channels, out_channels / groups, KH, KW]`. It and
    `bias` start uniform in `±1 / sqrt(out_channels / groups * KH * KW)`.
    """


class ConvTranspose3d(_ConvTranspose):
    """`ConvTranspose2d` for `[N, in_channels, D, H, W]`."""

    _rank = 3


class Conv1d_sp(Linear):
    """A `Linear` over the channels of `[N, inchannels, L]`: a convolution of size 1."""

    def __init__(
        self, inchannels: int, outchannels: int, kernel_size: int = 1, bias: bool = True
    ) -> None:
        if kernel_size != 1:
            raise ArgumentError(f"Conv1d_sp: kernel_size must be 1, not {kernel_size}; use Conv1d")
        super().__init__(inchannels, outchannels, bias)
        self.inchannels, self.outchannels = self.in_features, self.out_features

    def execute(self, x: Var) -> Var:
        return conv1d(x, self.weight.unsqueeze(2), self.bias)


class DepthwiseConv(Module):
    """Called on `[N, C, H, W]` and filters `[C, 1, KH, KW]`, it convolves each channel alone."""

    def __init__(self, stride: Size = 1, padding: Padding = 0, dilation: Size = 1) -> None:
        sliding = window("DepthwiseConv", 1, stride, padding, dilation)
        self.stride, self.dilation = sliding.stride, sliding.dilation
        self.padding = padding if isinstance(padding, str) else sliding.padding

    def execute(self, x: Var, weight: Var) -> Var:
        x = as_var(x, weight)
        check_images("DepthwiseConv", tuple(x.shape))
        return conv2d(x, weight, None, self.stride, self.padding, self.dilation, x.shape[1])


Conv = Conv2d
ConvTranspose = ConvTranspose2d
