"""Weight normalisation: a weight as a length `g` times a direction `v / norm(v)`."""

from __future__ import annotations

from collections.abc import Sequence
from types import EllipsisType
from typing import Any, TypeVar

from jtvm.errors import ArgumentError
from jtvm.nn.module import Module
from jtvm.var import Var

__all__ = ["WeightNorm", "remove_weight_norm", "weight_norm"]

M = TypeVar("M", bound=Module)
Axes = int | Sequence[int] | None


class WeightNorm:
    """The hook that computes the weight `name` before each call. The norm is taken over `dim`."""

    def __init__(self, name: str, dim: Axes) -> None:
        self.name = name
        self.dim = -1 if dim is None else dim

    def _norm(self, v: Var) -> Var:
        wide = v if v.dtype.dsize() >= 4 else v.float32()
        # An empty list would mean all the axes.
        norm = wide.abs() if self.dim == () else wide.sqr().sum(self.dim, keepdims=True).sqrt()
        return norm.cast(v.dtype)

    def compute_weight(self, module: Module) -> Var:
        length: Var = getattr(module, f"{self.name}_g")
        direction: Var = getattr(module, f"{self.name}_v")
        return direction * (length / self._norm(direction))

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))

    @staticmethod
    def apply(module: Module, name: str, dim: Axes) -> WeightNorm:
        """As `weight_norm`, but it gives the hook."""
        if name in module._derived_names:
            raise ArgumentError(f"weight_norm: {name!r} is normalised already")
        hook, weight = WeightNorm(name, dim), _weight_of(module, name)
        length = hook._norm(weight)
        for suffix, value in (("g", length), ("v", weight)):
            module._adopt(f"{name}_{suffix}", value.detach(), weight)
        module._derived_names |= {name}
        hook(module, ())
        module.register_pre_forward_hook(hook)
        return hook

    def remove(self, module: Module) -> None:
        """As `remove_weight_norm`."""
        weight, direction = self.compute_weight(module), getattr(module, f"{self.name}_v")
        module._adopt(self.name, weight.detach(), direction)
        for suffix in "gv":
            delattr(module, f"{self.name}_{suffix}")
        module._derived_names -= {self.name}
        module._call_hooks = tuple(hook for hook in module._call_hooks if hook.function is not self)


def _weight_of(module: Module, name: str) -> Var:
    weight = getattr(module, name, None)
    if not isinstance(weight, Var) or not weight.dtype.is_float():
        raise ArgumentError(f"weight_norm: {type(module).__name__} has no float Var {name!r}")
    return weight


def weight_norm(module: M, name: str = "weight", dim: Axes | EllipsisType = ...) -> M:
    """Train `name_g` and `name_v` in place of the parameter `name`.

    The norm is taken *over* `dim`, as in Jittor. Without it, it is over all axes but the first.
    """
    if dim is ...:
        dim = tuple(range(1, _weight_of(module, name).ndim))
    WeightNorm.apply(module, name, dim)
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Make `name` a plain parameter again, with its present value."""
    for hook in module._call_hooks:
        if isinstance(hook.function, WeightNorm) and hook.function.name == name:
            hook.function.remove(module)
            return module
    raise ArgumentError(f"remove_weight_norm: {name!r} of {type(module).__name__} has no norm")
