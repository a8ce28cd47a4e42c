"""Pooling to a given `output_size`, in which None keeps the input's size.

Row `i` of `OH` comes from the rows `floor(i * H / OH)` up to `ceil((i + 1) * H / OH)`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from jtvm.errors import ArgumentError
from jtvm.nn.arguments import count
from jtvm.nn.pooling import ImagePool, as_function
from jtvm.ops.fused import pooling
from jtvm.ops.fused.windows import HOW_MANY
from jtvm.var import Var

WantedSize = int | Iterable[int | None] | None


class _AdaptivePool(ImagePool):
    def __init__(self, output_size: WantedSize, *, channels_last: bool = False) -> None:
        name, rank = type(self).__name__, self._rank
        sizes = list(output_size) if isinstance(output_size, Iterable) else [output_size] * rank
        if len(sizes) != rank:
            raise ArgumentError(f"{name}: output_size is {HOW_MANY[rank]}, not {output_size!r}")
        self.output_size = tuple(
            n if n is None else count(name, "output_size", n, least=1) for n in sizes
        )
        self.channels_last = channels_last


class _AdaptiveAvgPool(_AdaptivePool):
    def _pooled(self, x: Var) -> Var:
        return pooling.adaptive_average_pool(type(self).__name__, x, self.output_size)


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """`AdaptiveAvgPool2d` for `[N, C, L]`."""

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """The mean of each window."""


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """`AdaptiveAvgPool2d` for `[N, C, D, H, W]`."""

    _rank = 3


class _AdaptiveMaxPool(_AdaptivePool):
    def __init__(
        self, output_size: WantedSize, return_indices: bool = False, *, channels_last: bool = False
    ) -> None:
        super().__init__(output_size, channels_last=channels_last)
        self.return_indices = return_indices

    def _pooled(self, x: Var) -> Any:
        windows, _ = pooling.adaptive_windows(type(self).__name__, tuple(x.shape), self.output_size)
        best = pooling.extreme_pool(x, "maximum", windows)
        if self.return_indices:
            return best, pooling.extreme_pixels(x, "maximum", windows)
        return best


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """`AdaptiveMaxPool2d` for `[N, C, L]`."""

    _rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """The maximum of each window, and with `return_indices` its `row * W + column`."""


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """`AdaptiveMaxPool2d` for `[N, C, D, H, W]`."""

    _rank = 3


adaptive_avg_pool1d = as_function("adaptive_avg_pool1d", AdaptiveAvgPool1d)
adaptive_avg_pool2d = as_function("adaptive_avg_pool2d", AdaptiveAvgPool2d)
adaptive_avg_pool3d = as_function("adaptive_avg_pool3d", AdaptiveAvgPool3d)
adaptive_max_pool1d = as_function("adaptive_max_pool1d", AdaptiveMaxPool1d)
adaptive_max_pool2d = as_function("adaptive_max_pool2d", AdaptiveMaxPool2d)
adaptive_max_pool3d = as_function("adaptive_max_pool3d", AdaptiveMaxPool3d)
