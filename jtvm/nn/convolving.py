"""The functions of convolution and of its transpose, for each number of axes."""

from __future__ import annotations

from jtvm.ops.fused.convolution import Bias, convolve, convolve_transposed
from jtvm.ops.fused.windows import Padding, Size
from jtvm.var import Var


def conv1d(
    x: Var,
    weight: Var,
    bias: Bias = None,
    stride: Size = 1,
    padding: Padding = 0,
    dilation: Size = 1,
    groups: int = 1,
    *,
    cover_all: bool = False,
) -> Var:
    """Cross-correlate `[N, C, L]` with filters `[O, C / groups, K]`."""
    return convolve(1, x, weight, bias, stride, padding, dilation, groups, cover_all)


def conv2d(
    x: Var,
    weight: Var,
    bias: Bias = None,
    stride: Size = 1,
    padding: Padding = 0,
    dilation: Size = 1,
    groups: int = 1,
    *,
    cover_all: bool = False,
) -> Var:
    """Cross-correlate `[N, C, H, W]` with filters `[O, C / groups, KH, KW]`."""
    return convolve(2, x, weight, bias, stride, padding, dilation, groups, cover_all)


def conv3d(
    x: Var,
    weight: Var,
    bias: Bias = None,
    stride: Size = 1,
    padding: Padding = 0,
    dilation: Size = 1,
    groups: int = 1,
    *,
    cover_all: bool = False,
) -> Var:
    """Cross-correlate `[N, C, D, H, W]` with filters `[O, C / groups, KD, KH, KW]`."""
    return convolve(3, x, weight, bias, stride, padding, dilation, groups, cover_all)


def conv_transpose1d(
    input: Var,
    weight: Var,
    bias: Bias = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
    *,
    output_size: Size | None = None,
) -> Var:
    """The transpose of `conv1d`, for filters `[C, O / groups, K]`."""
    geometry = stride, padding, output_padding, groups, dilation, output_size
    return convolve_transposed(1, input, weight, bias, *geometry)


def conv_transpose2d(
    input: Var,
    weight: Var,
    bias: Bias = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
    *,
    output_size: Size | None = None,
) -> Var:
    """The transpose of `conv2d`, for filters `[C, O / groups, KH, KW]`."""
    geometry = stride, padding, output_padding, groups, dilation, output_size
    return convolve_transposed(2, input, weight, bias, *geometry)


def conv_transpose3d(
    input: Var,
    weight: Var,
    bias: Bias = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
    *,
    output_size: Size | None = None,
) -> Var:
    """The transpose of `conv3d`, for filters `[C, O / groups, KD, KH, KW]`."""
    geometry = stride, padding, output_padding, groups, dilation, output_size
    return convolve_transposed(3, input, weight, bias, *geometry)


conv = conv2d
conv_transpose = conv_transpose2d
