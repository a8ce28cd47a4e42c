"""Activation layers. They keep the shape, and have no parameters."""

from __future__ import annotations

from collections.abc import Sequence

from jtvm import ops
from jtvm.nn.module import Module
from jtvm.ops.fused.activations import gelu, relu, silu
from jtvm.ops.fused.softmax import softmax
from jtvm.var import Var


class ReLU(Module):
    """`max(x, 0)`. Values are immutable, so `inplace` changes nothing."""

    def __init__(self, inplace: bool = False) -> None:
        pass

    def execute(self, x: Var) -> Var:
        return relu(x)


Relu = ReLU


class GELU(Module):
    """`x * (1 + erf(x / sqrt(2))) / 2`."""

    def __init__(self) -> None:
        pass

    def execute(self, x: Var) -> Var:
        return gelu(x)


class SiLU(Module):
    """`x * sigmoid(x)`. Values are immutable, so `inplace` changes nothing."""

    def __init__(self, inplace: bool = False) -> None:
        pass

    def execute(self, x: Var) -> Var:
        return silu(x)


class Sigmoid(Module):
    """`1 / (1 + exp(-x))`."""

    def execute(self, x: Var) -> Var:
        return ops.sigmoid(x)


class Tanh(Module):
    """`tanh(x)`."""

    def execute(self, x: Var) -> Var:
        return ops.tanh(x)


class Softmax(Module):
    """`exp(x) / sum(exp(x))` along `dim`, or over all elements without it."""

    def __init__(self, dim: int | Sequence[int] | None = None) -> None:
        self.dim = dim

    def execute(self, x: Var) -> Var:
        return softmax(x, self.dim)
