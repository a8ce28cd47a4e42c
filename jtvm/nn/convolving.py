"""The functions of convolution and of its transpose, for each number of axes."""

from __future__ import annotations

from collections.abc import Callable

from jtvm.ops.fused.convolution import Bias, convolve, convolve_transposed
from jtvm.ops.fused.windows import Padding, Size
from jtvm.var import Var


def _convolution(rank: int) -> Callable[..., Var]:
    def function(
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
        """Cross-correlate `[N, C, *pixels]` with filters `[O, C / groups, *taps]`."""
        return convolve(rank, x, weight, bias, stride, padding, dilation, groups, cover_all)

    function.__name__ = function.__qualname__ = f"conv{rank}d"
    return function


def _transposed_convolution(rank: int) -> Callable[..., Var]:
    def function(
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
        """The transpose of the convolution, for filters `[C, O / groups, *taps]`."""
        geometry = stride, padding, output_padding, groups, dilation, output_size
        return convolve_transposed(rank, input, weight, bias, *geometry)

    function.__name__ = function.__qualname__ = f"conv_transpose{rank}d"
    return function


conv1d = _convolution(1)
conv = conv2d = _convolution(2)
conv3d = _convolution(3)
conv_transpose1d = _transposed_convolution(1)
conv_transpose = conv_transpose2d = _transposed_convolution(2)
conv_transpose3d = _transposed_convolution(3)
