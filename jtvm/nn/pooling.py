"""Pooling with a sliding window, from `[N, C, H, W]` to `[N, C, OH, OW]`, in one to three axes.

`OH = (H + 2 * padding - dilation * (KH - 1) - 1) / stride + 1`, rounded down, or up with
`ceil_mode`. With the padding "same" it is `ceil(H / stride)`. The stride defaults to the size of
the window. With `channels_last` the input and the results are `[N, H, W, C]`.
"""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, ParamSpec, Protocol

from jtvm.errors import ArgumentError
from jtvm.nn.arguments import count
from jtvm.nn.module import Module
from jtvm.ops.fused import pooling
from jtvm.ops.fused.samples import as_batch_of_one
from jtvm.ops.fused.windows import Padding, Size, check_images
from jtvm.var import Var, as_var

Arguments = ParamSpec("Arguments")

_OPS = {"maximum": "maximum", "minimum": "minimum", "mean": "mean"}
_OPS |= {"max": "maximum", "min": "minimum"}


class ImagePool(Module):
    """A pooling layer, whose `_pooled` sees the channels on axis 1 wherever the user has them."""

    _rank = 2
    channels_last = False

    def _pooled(self, x: Var) -> Any:
        raise NotImplementedError

    def execute(self, x: Var) -> Any:
        x, rank = as_var(x), self._rank
        if x.ndim == rank + 1:
            return as_batch_of_one(partial(ImagePool.execute, self), x)
        check_images(type(self).__name__, tuple(x.shape), rank)
        if not self.channels_last:
            return self._pooled(x)
        result = self._pooled(x.permute(0, rank + 1, *range(1, rank + 1)))
        back = (0, *range(2, rank + 2), 1)
        if isinstance(result, tuple):
            return tuple(part.permute(back) for part in result)
        return result.permute(back)


class PoolFunction(Protocol[Arguments]):
    def __call__(self, x: Var, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Any: ...


def as_function(name: str, layer: Callable[Arguments, ImagePool]) -> PoolFunction[Arguments]:
    """The function that takes an input, and then the arguments of the layer."""

    def function(x: Var, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        return layer(*args, **kwargs).execute(x)

    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = layer.__module__, layer.__doc__
    first = inspect.Parameter("x", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation="Var")
    others = inspect.signature(layer).parameters.values()
    vars(function)["__signature__"] = inspect.Signature([first, *others])
    return function


class Pool(ImagePool):
    """The "maximum", "minimum" or "mean" of each window.

    Padding never wins, and counts as zeros in a mean if `count_include_pad`. With
    `return_indices` the result is a pair, whose second Var has `row * W + column` of each winner.
    """

    divisor_override: int | None = None

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Padding = 0,
        dilation: Size | None = None,
        return_indices: bool | None = None,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        op: str = "maximum",
        *,
        channels_last: bool = False,
    ) -> None:
        name, extents = type(self).__name__, (1,) * self._rank
        sliding = pooling.pooling_window(name, kernel_size, stride, padding, dilation, extents)
        if op not in _OPS:
            raise ArgumentError(f"{name}: op is one of {', '.join(_OPS)}, not {op!r}")
        if op == "mean" and (return_indices or max(sliding.dilation) > 1):
            raise ArgumentError(f"{name}: a mean has neither dilation nor return_indices")
        self.kernel_size, self.stride = sliding.size, sliding.stride
        self.padding = padding if isinstance(padding, str) else sliding.padding
        self.dilation = sliding.dilation
        self.return_indices = return_indices
        self.ceil_mode = ceil_mode
        self.count_include_pad = count_include_pad
        self.op = _OPS[op]
        self.channels_last = channels_last

    def _pooled(self, x: Var) -> Any:
        name, shape = type(self).__name__, tuple(x.shape)
        geometry = self.kernel_size, self.stride, self.padding, self.dilation
        sliding = pooling.pooling_window(name, *geometry, shape[2:])
        windows = pooling.sliding_windows(name, shape, sliding, self.ceil_mode)
        if self.op == "mean":
            counting = self.count_include_pad, self.divisor_override
            return pooling.average_pool(x, windows, sliding, *counting)
        best = pooling.extreme_pool(x, self.op, windows)
        return (best, pooling.extreme_pixels(x, self.op, windows)) if self.return_indices else best


class Pool3d(Pool):
    """`Pool` for `[N, C, D, H, W]`."""

    _rank = 3


class _MaxPool(Pool):
    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Padding = 0,
        dilation: Size | None = None,
        return_indices: bool | None = None,
        ceil_mode: bool = False,
        *,
        channels_last: bool = False,
    ) -> None:
        geometry = kernel_size, stride, padding, dilation
        super().__init__(*geometry, return_indices, ceil_mode, channels_last=channels_last)


class MaxPool1d(_MaxPool):
    """`MaxPool2d` for `[N, C, L]`."""

    _rank = 1


class MaxPool2d(_MaxPool):
    """The maximum of each window. The first element that has it gets the gradient."""


class MaxPool3d(_MaxPool):
    """`MaxPool2d` for `[N, C, D, H, W]`."""

    _rank = 3


class _AvgPool(Pool):
    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        channels_last: bool = False,
    ) -> None:
        settings = kernel_size, stride, padding, None, None, ceil_mode, count_include_pad
        super().__init__(*settings, "mean", channels_last=channels_last)
        if divisor_override is not None:
            name = type(self).__name__
            self.divisor_override = count(name, "divisor_override", divisor_override, least=1)


class AvgPool1d(_AvgPool):
    """`AvgPool2d` for `[N, C, L]`."""

    _rank = 1


class AvgPool2d(_AvgPool):
    """The mean of each window, or its sum divided by `divisor_override`."""


class AvgPool3d(_AvgPool):
    """`AvgPool2d` for `[N, C, D, H, W]`."""

    _rank = 3


def pool(
    x: Var, kernel_size: Size, op: str, padding: Padding = 0, stride: Size | None = None
) -> Var:
    """Two-dimensional pooling, with `op` as "maximum", "minimum" or "mean"."""
    result: Var = Pool(kernel_size, stride, padding, op=op).execute(x)
    return result


def pool3d(
    x: Var, kernel_size: Size, op: str, padding: Padding = 0, stride: Size | None = None
) -> Var:
    """`pool` in three dimensions."""
    result: Var = Pool3d(kernel_size, stride, padding, op=op).execute(x)
    return result


pool2d = pool
max_pool1d = as_function("max_pool1d", MaxPool1d)
max_pool2d = as_function("max_pool2d", MaxPool2d)
max_pool3d = as_function("max_pool3d", MaxPool3d)
avg_pool1d = as_function("avg_pool1d", AvgPool1d)
avg_pool2d = as_function("avg_pool2d", AvgPool2d)
avg_pool3d = as_function("avg_pool3d", AvgPool3d)


def __getattr__(name: str) -> Any:
    # Older pickles name the class here. Its own module imports this one.
    if name == "AdaptiveAvgPool2d":
        return importlib.import_module("jtvm.nn.adaptive_pooling").AdaptiveAvgPool2d
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
