"""Normalisation layers: `(x - mean) / sqrt(variance + eps) * weight + bias`.

The variance is the biased one. `weight` starts as ones and `bias` as zeros.
"""

from __future__ import annotations

from collections.abc import Iterable

from jtvm import init
from jtvm.errors import ShapeError
from jtvm.nn.arguments import check_divisible, count
from jtvm.nn.module import Module
from jtvm.ops.fused.norms import batch_norm, group_norm, layer_norm
from jtvm.var import Var


def _scale_and_shift(shape: tuple[int, ...], affine: bool) -> tuple[Var | None, Var | None]:
    return (init.one(shape), init.zero(shape)) if affine else (None, None)


class BatchNorm(Module):
    """Normalises each channel of `[N, num_features, ...]` over all other axes.

    Training uses the batch's statistics, and moves `running_mean` (from 0) and `running_var`
    (from 1, unbiased) towards them by `momentum`. Inference uses the running ones.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        is_train: bool = True,
        sync: bool = True,
    ) -> None:
        self.num_features = count("BatchNorm", "num_features", num_features)
        self.eps = eps
        self.momentum = momentum
        self.affine = affine
        self.is_train = is_train
        self.sync = sync
        self.weight, self.bias = _scale_and_shift((self.num_features,), affine)
        self.running_mean = init.zero((self.num_features,)).stop_grad()
        self.running_var = init.one((self.num_features,)).stop_grad()

    def execute(self, x: Var) -> Var:
        state = self.running_mean, self.running_var, self.weight, self.bias
        return batch_norm(x, *state, self.is_train, self.momentum, self.eps)


BatchNorm1d = BatchNorm2d = BatchNorm3d = BatchNorm


class LayerNorm(Module):
    """Normalises over the last axes, which have `normalized_shape`, as do the parameters."""

    def __init__(
        self,
        normalized_shape: int | Iterable[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
    ) -> None:
        sizes = normalized_shape if isinstance(normalized_shape, Iterable) else (normalized_shape,)
        self.normalized_shape = tuple(count("LayerNorm", "normalized_shape", n) for n in sizes)
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self.weight, self.bias = _scale_and_shift(self.normalized_shape, elementwise_affine)

    def execute(self, x: Var) -> Var:
        return layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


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
