"""Normalisation layers: `(x - mean) / sqrt(variance + eps) * weight + bias`.

The variance is the biased one. `weight` starts as ones and `bias` as zeros.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from jtvm import init
from jtvm.errors import ArgumentError, ShapeError
from jtvm.nn.arguments import check_divisible, count
from jtvm.nn.module import Module
from jtvm.ops.fused.norms import batch_norm, group_norm, instance_norm, layer_norm, rms_norm
from jtvm.var import Var
from jtvm.var.arguments import Ints, integers


def _scale_and_shift(shape: tuple[int, ...], affine: bool) -> tuple[Var | None, Var | None]:
    return (init.one(shape), init.zero(shape)) if affine else (None, None)


def _shape(layer: str, argument: str, sizes: int | Iterable[int]) -> tuple[int, ...]:
    listed = sizes if isinstance(sizes, Iterable) else (sizes,)
    return tuple(count(layer, argument, n) for n in listed)


class _TrackingNorm(Module):
    def __init__(
        self,
        num_features: int | Iterable[int],
        eps: float,
        momentum: float,
        affine: bool,
        is_train: bool,
        sync: bool,
        track_running_stats: bool,
    ) -> None:
        shape = _shape(type(self).__name__, "num_features", num_features)
        if track_running_stats and momentum is None:
            raise ArgumentError(
                f"{type(self).__name__}: momentum must be a number; for a plain average, set it "
                "to 1 / n before the n-th batch"
            )
        self.num_features: Any = shape[0] if len(shape) == 1 else shape
        self.eps = eps
        self.momentum = momentum
        self.affine = affine
        self.is_train = is_train
        self.sync = sync
        self.track_running_stats = track_running_stats
        self.weight, self.bias = _scale_and_shift(shape, affine)
        self.running_mean = init.zero(shape).stop_grad() if track_running_stats else None
        self.running_var = init.one(shape).stop_grad() if track_running_stats else None

    def _measures(self) -> bool:
        return self.is_train or self.running_mean is None


class BatchNorm(_TrackingNorm):
    """Normalises each channel of `[N, num_features, ...]` over all other axes.

    Training uses the batch's statistics, and moves `running_mean` (from 0) and `running_var`
    (from 1, unbiased) towards them by `momentum`. Inference uses the running ones. With `dims` it
    averages over those axes, and `num_features` is the shape of the others. With `sync`, it
    trains on the statistics of all ranks' samples.
    """

    dims: tuple[int, ...] | None = None

    def __init__(
        self,
        num_features: int | Iterable[int],
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        is_train: bool = True,
        sync: bool = True,
        *,
        track_running_stats: bool = True,
        dims: Ints | None = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, is_train, sync, track_running_stats)
        if dims is not None:
            self.dims = integers(dims, "BatchNorm: dims")

    def execute(self, x: Var) -> Var:
        state = self.running_mean, self.running_var, self.weight, self.bias
        settings = self._measures(), self.momentum, self.eps
        return batch_norm(x, *state, *settings, dims=self.dims, sync=self.sync and self.is_train)


BatchNorm1d = BatchNorm2d = BatchNorm3d = BatchNorm


class InstanceNorm(_TrackingNorm):
    """Normalises each channel of each sample of `[N, num_features, ...]`.

    With `track_running_stats` it keeps statistics for inference, as `BatchNorm` does.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        is_train: bool = True,
        sync: bool = True,
        *,
        track_running_stats: bool = False,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, is_train, sync, track_running_stats)

    def execute(self, x: Var) -> Var:
        state = self.running_mean, self.running_var, self.weight, self.bias
        return instance_norm(x, *state, self.momentum, self.eps, use_input_stats=self._measures())


InstanceNorm1d = InstanceNorm2d = InstanceNorm3d = InstanceNorm


class LayerNorm(Module):
    """Normalises over the last axes, which have `normalized_shape`, as do the parameters."""

    def __init__(
        self,
        normalized_shape: int | Iterable[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
    ) -> None:
        self.normalized_shape = _shape("LayerNorm", "normalized_shape", normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self.weight = init.one(self.normalized_shape) if elementwise_affine else None
        self.bias = init.zero(self.normalized_shape) if elementwise_affine and bias else None

    def execute(self, x: Var) -> Var:
        return layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


LayerNorm1d = LayerNorm2d = LayerNorm3d = LayerNorm


class RMSNorm(Module):
    """`x / sqrt(mean(x * x) + eps) * weight` over the last axes, which have `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: int | Iterable[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
    ) -> None:
        self.normalized_shape = _shape("RMSNorm", "normalized_shape", normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self.weight = init.one(self.normalized_shape) if elementwise_affine else None

    def execute(self, x: Var) -> Var:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(Module):
    """Normalises each sample of `[N, num_channels, ...]` in groups of neighbouring channels.

    The parameters have one value for each channel.
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        is_train: bool = True,
    ) -> None:
        self.num_groups = count("GroupNorm", "num_groups", num_groups, least=1)
        self.num_channels = count("GroupNorm", "num_channels", num_channels)
        check_divisible("GroupNorm", "num_channels", num_channels, num_groups)
        self.eps = eps
        self.affine = affine
        self.is_train = is_train
        self.weight, self.bias = _scale_and_shift((self.num_channels,), affine)

    def execute(self, x: Var) -> Var:
        if self.weight is None and tuple(x.shape[1:2]) != (self.num_channels,):
            raise ShapeError(
                f"GroupNorm: the input needs shape [N, {self.num_channels}, ...], "
                f"not {list(x.shape)}"
            )
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)
