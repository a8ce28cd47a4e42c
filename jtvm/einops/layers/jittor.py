"""`Rearrange`, `Reduce` and `EinMix`, under the path that they have in Jittor."""

from collections.abc import Sequence
from typing import Any

from einops import rearrange, reduce
from einops.layers import RearrangeMixin, ReduceMixin
from einops.layers._einmix import _EinmixMixin

from jtvm import init, ops
from jtvm.nn import Module
from jtvm.var import Var

__all__ = ["EinMix", "Rearrange", "Reduce"]


class Rearrange(RearrangeMixin, Module):
    """`rearrange` with a fixed pattern."""

    def execute(self, input: Var) -> Any:
        return rearrange(input, self.pattern, **self.axes_lengths)


class Reduce(ReduceMixin, Module):
    """`reduce` with a fixed pattern and reduction."""

    def execute(self, input: Var) -> Any:
        return reduce(input, self.pattern, self.reduction, **self.axes_lengths)


def _rearranging(pattern: str | None, lengths: dict[str, int] | None) -> Rearrange | None:
    return None if pattern is None else Rearrange(pattern, **(lengths or {}))


class EinMix(_EinmixMixin, Module):
    """A linear layer over the axes that its pattern and `weight_shape` name."""

    def _create_parameters(
        self,
        weight_shape: Sequence[int],
        weight_bound: float,
        bias_shape: Sequence[int] | None,
        bias_bound: float,
    ) -> None:
        self.weight = init.uniform(weight_shape, "float32", -weight_bound, weight_bound)
        self.bias = None
        if bias_shape is not None:
            self.bias = init.uniform(bias_shape, "float32", -bias_bound, bias_bound)

    def _create_rearrange_layers(
        self,
        pre_reshape_pattern: str | None,
        pre_reshape_lengths: dict[str, int] | None,
        post_reshape_pattern: str | None,
        post_reshape_lengths: dict[str, int] | None,
    ) -> None:
        self.pre_rearrange = _rearranging(pre_reshape_pattern, pre_reshape_lengths)
        self.post_rearrange = _rearranging(post_reshape_pattern, post_reshape_lengths)

    def execute(self, input: Var) -> Any:
        x = input if self.pre_rearrange is None else self.pre_rearrange(input)
        x = ops.einsum(self.einsum_pattern, x, self.weight)
        if self.bias is not None:
            x = x + self.bias
        return x if self.post_rearrange is None else self.post_rearrange(x)
