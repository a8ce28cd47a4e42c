"""Activation layers. They keep the shape. Values are immutable, so `inplace` changes nothing."""

from __future__ import annotations

from collections.abc import Sequence

from jtvm import ops
from jtvm.nn.arguments import count
from jtvm.nn.module import Module
from jtvm.ops.fused import rectifiers
from jtvm.ops.fused.activations import gelu, relu, silu
from jtvm.ops.fused.softmax import log_softmax, softmax
from jtvm.var import Var


class ReLU(Module):
    """`max(x, 0)`."""

    def __init__(self, inplace: bool = False) -> None:
        pass

    def execute(self, x: Var) -> Var:
        return relu(x)


Relu = ReLU


class ReLU6(Module):
    """`min(max(x, 0), 6)`."""

    def __init__(self, inplace: bool = False) -> None:
        pass

    def execute(self, x: Var) -> Var:
        return rectifiers.relu6(x)


class Hardtanh(Module):
    """`x` kept between `min_val` and `max_val`."""

    def __init__(self, min_val: float = -1, max_val: float = 1, inplace: bool = False) -> None:
        self.min_val = min_val
        self.max_val = max_val

    def execute(self, x: Var) -> Var:
        return rectifiers.hardtanh(x, self.min_val, self.max_val)


class LeakyReLU(Module):
    """`x` where it is positive, and `scale * x` elsewhere. PyTorch's name is `negative_slope`."""

    def __init__(
        self, scale: float = 0.01, inplace: bool = False, *, negative_slope: float | None = None
    ) -> None:
        self.scale = scale if negative_slope is None else negative_slope

    def execute(self, x: Var) -> Var:
        return rectifiers.leaky_relu(x, self.scale)


Leaky_relu = LeakyReLU


class PReLU(Module):
    """A leaky ReLU that learns one slope, or one for each channel of `[N, C, ...]`."""

    def __init__(
        self, num_parameters: int = 1, init_: float = 0.25, *, init: float | None = None
    ) -> None:
        self.num_parameters = count("PReLU", "num_parameters", num_parameters, least=1)
        self.weight = ops.full((self.num_parameters,), init_ if init is None else init, "float32")

    def execute(self, x: Var) -> Var:
        return rectifiers.prelu(x, self.weight)


class ELU(Module):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = alpha

    def execute(self, x: Var) -> Var:
        return rectifiers.elu(x, self.alpha)


class Softplus(Module):
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above `threshold`."""

    def __init__(self, beta: float = 1, threshold: float = 20) -> None:
        self.beta = beta
        self.threshold = threshold

    def execute(self, x: Var) -> Var:
        return rectifiers.softplus(x, self.beta, self.threshold)


class Mish(Module):
    """`x * tanh(softplus(x))`."""

    def __init__(self, inplace: bool = False) -> None:
        pass

    def execute(self, x: Var) -> Var:
        return rectifiers.mish(x)


class Hardsigmoid(Module):
    """`relu6(x + 3) / 6`."""

    def __init__(self, inplace: bool = False) -> None:
        pass

    def execute(self, x: Var) -> Var:
        return rectifiers.hardsigmoid(x)


class Hardswish(Module):
    """`x * relu6(x + 3) / 6`."""

    def __init__(self, inplace: bool = False) -> None:
        pass

    def execute(self, x: Var) -> Var:
        return rectifiers.hardswish(x)


class LogSigmoid(Module):
    """`log(sigmoid(x))`."""

    def execute(self, x: Var) -> Var:
        return rectifiers.log_sigmoid(x)


class GELU(Module):
    """`x * (1 + erf(x / sqrt(2))) / 2`, or its approximation by "tanh"."""

    approximate = "none"

    def __init__(self, approximate: str = "none") -> None:
        if approximate != "none":
            self.approximate = approximate

    def execute(self, x: Var) -> Var:
        return gelu(x, self.approximate)


class SiLU(Module):
    """`x * sigmoid(x)`."""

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


class LogSoftmax(Softmax):
    """`x - log(sum(exp(x)))` along `dim`, or over all elements without it."""

    def execute(self, x: Var) -> Var:
        return log_softmax(x, self.dim)
