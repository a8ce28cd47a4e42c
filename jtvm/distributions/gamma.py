"""The gamma distribution."""

from __future__ import annotations

from jtvm import ops
from jtvm.distributions.parameters import as_floats, check, spread, weighted
from jtvm.var import Var
from jtvm.var.arguments import Ints
from jtvm.var.operands import Operand, placement_of

# Each is accepted with a chance above 95%, so that all fail once in 10**10 samples.
_PROPOSALS = 8
_SMALLEST = {"float32": 2.0**-126, "float64": 2.0**-1022}


class GammaDistribution:
    """With a density in proportion to `x ** (concentration - 1) * exp(-rate * x)`."""

    def __init__(self, concentration: Operand, rate: Operand) -> None:
        check("GammaDistribution needs concentration > 0", lambda a: a > 0, concentration)
        check("GammaDistribution needs rate > 0", lambda b: b > 0, rate)
        self.concentration = concentration
        self.rate = rate

    def sample(self, shape: Ints | None = None) -> Var:
        """`shape` is that of the result, and the parameters broadcast with it."""
        concentration, rate = spread("GammaDistribution", shape, self.concentration, self.rate)
        standard: Var = _StandardSample.apply(concentration)
        return (standard / rate).clamp(_SMALLEST[str(rate.dtype)])

    rsample = sample

    def log_prob(self, value: Operand) -> Var:
        x, concentration, rate = as_floats(value, self.concentration, self.rate)
        return _standard_log_density(concentration, rate * x) + rate.log()

    def cdf(self, value: Operand) -> Var:
        x, concentration, rate = as_floats(value, self.concentration, self.rate)
        return ops.igamma(concentration, rate * x)

    def entropy(self) -> Var:
        a, rate = as_floats(self.concentration, self.rate)
        return a + ops.lgamma(a) + (1 - a) * ops.digamma(a) - rate.log()

    def mean(self) -> Var:
        concentration, rate = as_floats(self.concentration, self.rate)
        return concentration / rate

    def mode(self) -> Var:
        concentration, rate = as_floats(self.concentration, self.rate)
        return ((concentration - 1) / rate).clamp(0)

    def variance(self) -> Var:
        concentration, rate = as_floats(self.concentration, self.rate)
        return concentration / rate.sqr()


def _standard_log_density(concentration: Var, x: Var) -> Var:
    return weighted(concentration - 1, x.log()) - x - ops.lgamma(concentration)


class _StandardSample(ops.Function):
    """At a rate of 1. For its gradient, a sample moves so as to stay at its quantile."""

    def execute(self, concentration: Var) -> Var:
        with ops.no_grad():
            self.concentration = concentration.float64()
            self.drawn = _drawn(self.concentration)
            return self.drawn.cast(concentration.dtype)

    def grad(self, dout: Var) -> Var:
        with ops.enable_grad():
            concentration = self.concentration.detach()
            quantile_slope = ops.grad(ops.igamma(concentration, self.drawn), concentration)
        with ops.no_grad():
            slope = -quantile_slope / _standard_log_density(concentration, self.drawn).exp()
        return dout * slope.cast(dout.dtype)


def _drawn(concentration: Var) -> Var:
    """Marsaglia and Tsang's method, with all proposals side by side in place of a loop."""
    is_small = concentration < 1
    center = concentration + is_small.float64() - 1 / 3
    shape, device = [_PROPOSALS, *concentration.shape], placement_of(concentration)
    noise = ops.randn(shape, "float64", device=device)
    cubes = (1 + noise / (9 * center).sqrt()) ** 3
    bounds = noise.sqr() / 2 + center * (1 - cubes + cubes.log())
    is_accepted = (cubes > 0) & (ops.rand_like(noise).log() < bounds)
    first, is_any = is_accepted.argmax(0, keepdims=True)
    drawn = center * ops.ternary(is_any, cubes.gather(0, first), 1).reshape(center.shape)
    # Below 1, a sample is one of the next concentration times a power of a uniform number.
    shrinking = (ops.rand_like(center).log() / concentration).exp()
    return ops.ternary(is_small, drawn * shrinking, drawn).clamp(_SMALLEST["float64"])
