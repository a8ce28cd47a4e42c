"""Putting the maxima of a pooling back where they came from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from jtvm.nn.module import Module
from jtvm.ops.fused import pooling
from jtvm.ops.fused.samples import as_batch_of_one
from jtvm.ops.fused.windows import Size, check_images, sides
from jtvm.var import Var, as_var


class _MaxUnpool(Module):
    _rank = 2

    def __init__(self, kernel_size: Size, stride: Size | None = None, padding: Size = 0) -> None:
        name, extents = type(self).__name__, (1,) * self._rank
        sliding = pooling.pooling_window(name, kernel_size, stride, padding, None, extents)
        self.kernel_size, self.stride, self.padding = sliding.size, sliding.stride, sliding.padding

    def execute(self, x: Var, id: Var, output_size: Sequence[int] | None = None) -> Var:
        """`output_size` may start with `N` and `C`. It defaults to the least that pools to `x`."""
        name, rank, x = type(self).__name__, self._rank, as_var(x)
        if x.ndim == rank + 1:
            return as_batch_of_one(
                partial(_MaxUnpool.execute, self, output_size=output_size), x, id
            )
        check_images(name, tuple(x.shape), rank)
        if output_size is None:
            geometry = zip(x.shape[2:], self.kernel_size, self.stride, self.padding, strict=True)
            output_size = [(n - 1) * step + size - 2 * pad for n, size, step, pad in geometry]
        elif len(output_size) - rank in (1, 2):
            output_size = output_size[-rank:]
        return pooling.unpool(name, x, id, sides(name, "output_size", output_size, rank))


class MaxUnpool1d(_MaxUnpool):
    """`MaxUnpool2d` for `[N, C, L]`."""

    _rank = 1


class MaxUnpool2d(_MaxUnpool):
    """Takes the two results of `MaxPool2d(..., return_indices=True)`. The rest is zeros."""


class MaxUnpool3d(_MaxUnpool):
    """`MaxUnpool2d` for `[N, C, D, H, W]`."""

    _rank = 3


def _as_function(layer: type[_MaxUnpool]) -> Callable[..., Var]:
    def function(
        x: Var,
        indices: Var,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        output_size: Sequence[int] | None = None,
    ) -> Var:
        return layer(kernel_size, stride, padding).execute(x, indices, output_size)

    function.__name__ = function.__qualname__ = f"max_unpool{layer._rank}d"
    function.__doc__ = layer.__doc__
    return function


max_unpool1d = _as_function(MaxUnpool1d)
max_unpool2d = _as_function(MaxUnpool2d)
max_unpool3d = _as_function(MaxUnpool3d)
