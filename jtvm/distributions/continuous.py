"""The normal and the uniform distribution. Gradients reach their parameters through a sample."""

from __future__ import annotations

import math

from jtvm import ops
from jtvm.distributions.parameters import as_floats, check, one_of, spread
from jtvm.var import Var
from jtvm.var.arguments import Ints
from jtvm.var.operands import Operand

_LOG_ROOT_TAU = math.log(math.tau) / 2


class Normal:
    """With mean `mu` and standard deviation `sigma`."""

    def __init__(
        self,
        mu: Operand | None = None,
        sigma: Operand | None = None,
        *,
        loc: Operand | None = None,
        scale: Operand | None = None,
    ) -> None:
        self.mu = one_of("Normal", mu=mu, loc=loc)
        self.sigma = one_of("Normal", sigma=sigma, scale=scale)
        check("Normal needs sigma > 0", lambda sigma: sigma > 0, self.sigma)

    @property
    def loc(self) -> Operand:
        return self.mu

    @property
    def scale(self) -> Operand:
        return self.sigma

    def sample(self, sample_shape: Ints | None = None) -> Var:
        """`sample_shape` is that of the result, and the parameters broadcast with it."""
        mu, sigma = spread("Normal", sample_shape, self.mu, self.sigma)
        return mu + sigma * ops.randn_like(mu)

    rsample = sample

    def log_prob(self, x: Operand) -> Var:
        value, mu, sigma = as_floats(x, self.mu, self.sigma)
        return -0.5 * ((value - mu) / sigma).sqr() - (sigma.log() + _LOG_ROOT_TAU)

    def entropy(self) -> Var:
        _, sigma = spread("Normal", None, self.mu, self.sigma)
        return sigma.log() + (0.5 + _LOG_ROOT_TAU)


class Uniform:
    """From `low` up to `high`."""

    def __init__(self, low: Operand, high: Operand) -> None:
        check("Uniform needs low < high", lambda low, high: low < high, low, high)
        self.low = low
        self.high = high

    def sample(self, sample_shape: Ints | None = None) -> Var:
        """`sample_shape` is that of the result, and the parameters broadcast with it."""
        low, high = spread("Uniform", sample_shape, self.low, self.high)
        drawn = low + (high - low) * ops.rand_like(low)
        # Rounding can reach `high`, where the density is zero.
        return ops.ternary(drawn >= high, low, drawn)

    rsample = sample

    def log_prob(self, x: Operand) -> Var:
        value, low, high = as_floats(x, self.low, self.high)
        is_inside = (value >= low) & (value < high)
        return is_inside.cast(value.dtype).log() - (high - low).log()

    def entropy(self) -> Var:
        low, high = as_floats(self.low, self.high)
        return (high - low).log()
