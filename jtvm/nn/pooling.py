"""Pooling layers, from `[N, C, H, W]` to `[N, C, OH, OW]`.

`OH = (H + 2 * padding - dilation * (KH - 1) - 1) / stride + 1`, rounded down, or up with
`ceil_mode`. The stride defaults to the size of the window.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jtvm.errors import ArgumentError
from jtvm.nn.arguments import count
from jtvm.nn.module import Module
from jtvm.ops.fused import pooling
from jtvm.ops.fused.windows import Size
from jtvm.var import Var

_OPS = ("maximum", "minimum", "mean")


class Pool(Module):
    """The "maximum", "minimum" or "mean" of each window.

    Padding never wins, and counts as zeros in a mean if `count_include_pad`. With
    `return_indices` the result is a pair, whose second Var has `row * W + column` of each winner.
    """

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size | None = None,
        return_indices: bool | None = None,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        op: str = "maximum",
    ) -> None:
        name = type(self).__name__
        sliding = pooling.pooling_window(name, kernel_size, stride, padding, dilation)
        if op not in _OPS:
            raise ArgumentError(f"{name}: op is one of {', '.join(_OPS)}, not {op!r}")
        if op == "mean" and (return_indices or sliding.dilation != (1, 1)):
            raise ArgumentError(f"{name}: a mean has neither dilation nor return_indices")
        self.kernel_size, self.stride, self.padding, self.dilation = sliding
        self.return_indices = return_indices
        self.ceil_mode = ceil_mode
        self.count_include_pad = count_include_pad
        self.op = op

    def execute(self, x: Var) -> Any:
        geometry = self.kernel_size, self.stride, self.padding, self.dilation
        sliding = pooling.pooling_window(type(self).__name__, *geometry)
        if self.op == "mean":
            return pooling.average_pool(x, sliding, self.ceil_mode, self.count_include_pad)
        best = pooling.extreme_pool(x, self.op, sliding, self.ceil_mode)
        if self.return_indices:
            return best, pooling.extreme_pixels(x, self.op, sliding, self.ceil_mode)
        return best


class MaxPool2d(Pool):
    """The maximum of each window. The first element that has it gets the gradient."""

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size | None = None,
        return_indices: bool | None = None,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation, return_indices, ceil_mode)


class AvgPool2d(Pool):
    """The mean of each window."""

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(
            kernel_size, stride, padding, None, None, ceil_mode, count_include_pad, "mean"
        )


class AdaptiveAvgPool2d(Module):
    """Averages down to `output_size`, in which None keeps the input's size.

    Row `i` of `OH` is the mean of the rows `floor(i * H / OH)` up to `ceil((i + 1) * H / OH)`.
    """

    def __init__(self, output_size: int | Sequence[int | None] | None) -> None:
        name = "AdaptiveAvgPool2d"
        sizes = output_size if isinstance(output_size, Sequence) else (output_size, output_size)
        if len(sizes) != 2:
            raise ArgumentError(f"{name}: output_size is one integer or two, not {output_size!r}")
        height, width = (n if n is None else count(name, "output_size", n, least=1) for n in sizes)
        self.output_size = height, width

    def execute(self, x: Var) -> Var:
        return pooling.adaptive_average_pool(x, self.output_size)


def pool(x: Var, kernel_size: Size, op: str, padding: Size = 0, stride: Size | None = None) -> Var:
    result: Var = Pool(kernel_size, stride, padding, op=op).execute(x)
    return result


pool2d = pool


def max_pool2d(
    x: Var,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size | None = None,
    return_indices: bool | None = None,
    ceil_mode: bool = False,
) -> Any:
    return MaxPool2d(kernel_size, stride, padding, dilation, return_indices, ceil_mode).execute(x)


def avg_pool2d(
    x: Var,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Var:
    result: Var = AvgPool2d(kernel_size, stride, padding, ceil_mode, count_include_pad).execute(x)
    return result
