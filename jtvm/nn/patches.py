"""Layers that move pixels between an image's sides and its channels."""

from __future__ import annotations

import math

from jtvm.errors import ShapeError
from jtvm.nn.arguments import count
from jtvm.nn.module import Module
from jtvm.ops.fused.patches import fold, unfold
from jtvm.ops.fused.windows import Size
from jtvm.var import Var, as_var


def pixel_shuffle(x: Var, upscale_factor: int) -> Var:
    """From `[..., C * r * r, H, W]` to `[..., C, H * r, W * r]`, for the factor `r`."""
    x, r = as_var(x), count("pixel_shuffle", "upscale_factor", upscale_factor, least=1)
    if x.ndim < 3 or x.shape[-3] % (r * r):
        raise ShapeError(
            f"pixel_shuffle: the input needs shape [..., C * {r * r}, H, W], not {list(x.shape)}"
        )
    *batch, channels, height, width = x.shape
    blocks = x.reshape(math.prod(batch), channels // r**2, r, r, height, width)
    moved = blocks.permute(0, 1, 4, 2, 5, 3)
    return moved.reshape(*batch, channels // r**2, height * r, width * r)


def pixel_unshuffle(x: Var, downscale_factor: int) -> Var:
    """The inverse of `pixel_shuffle`."""
    x, r = as_var(x), count("pixel_unshuffle", "downscale_factor", downscale_factor, least=1)
    if x.ndim < 3 or x.shape[-2] % r or x.shape[-1] % r:
        raise ShapeError(
            f"pixel_unshuffle: the input needs shape [..., C, H * {r}, W * {r}], "
            f"not {list(x.shape)}"
        )
    *batch, channels, height, width = x.shape
    blocks = x.reshape(math.prod(batch), channels, height // r, r, width // r, r)
    moved = blocks.permute(0, 1, 3, 5, 2, 4)
    return moved.reshape(*batch, channels * r**2, height // r, width // r)


class PixelShuffle(Module):
    """From `[..., C * r * r, H, W]` to `[..., C, H * r, W * r]`, for the factor `r`."""

    def __init__(self, upscale_factor: int) -> None:
        self.upscale_factor = count("PixelShuffle", "upscale_factor", upscale_factor, least=1)

    def execute(self, x: Var) -> Var:
        return pixel_shuffle(x, self.upscale_factor)


class PixelUnshuffle(Module):
    """The inverse of `PixelShuffle`."""

    def __init__(self, downscale_factor: int) -> None:
        self.downscale_factor = count("PixelUnshuffle", "downscale_factor", downscale_factor, 1)

    def execute(self, x: Var) -> Var:
        return pixel_unshuffle(x, self.downscale_factor)


class Unfold(Module):
    """From `[N, C, H, W]` to `[N, C * KH * KW, L]`, with a column for each of the `L` windows."""

    def __init__(
        self, kernel_size: Size, dilation: Size = 1, padding: Size = 0, stride: Size = 1
    ) -> None:
        self.kernel_size, self.dilation = kernel_size, dilation
        self.padding, self.stride = padding, stride

    def execute(self, x: Var) -> Var:
        return unfold(x, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(Module):
    """The transpose of `Unfold`, to `[N, C, *output_size]`. Where windows overlap they add up."""

    def __init__(
        self,
        output_size: Size,
        kernel_size: Size,
        dilation: Size = 1,
        padding: Size = 0,
        stride: Size = 1,
    ) -> None:
        self.output_size, self.kernel_size, self.dilation = output_size, kernel_size, dilation
        self.padding, self.stride = padding, stride

    def execute(self, x: Var) -> Var:
        return fold(x, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)
