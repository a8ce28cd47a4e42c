"""The Kullback-Leibler divergence between two distributions of one kind."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from jtvm import ops
from jtvm.distributions.continuous import Normal, Uniform
from jtvm.distributions.discrete import Categorical, Geometric
from jtvm.distributions.gamma import GammaDistribution
from jtvm.distributions.parameters import as_floats
from jtvm.errors import DTypeError, ShapeError
from jtvm.var import Var


def kl_divergence(cur_dist: Any, old_dist: Any) -> Var:
    """The mean of `cur_dist.log_prob(x) - old_dist.log_prob(x)` for `x` from `cur_dist`."""
    for kind, formula in _FORMULAS.items():
        if isinstance(cur_dist, kind) and isinstance(old_dist, kind):
            return formula(cur_dist, old_dist)
    raise DTypeError(
        f"kl_divergence takes two distributions of one kind, not {type(cur_dist).__name__} and "
        f"{type(old_dist).__name__}"
    )


def _of_normals(p: Normal, q: Normal) -> Var:
    p_mu, p_sigma, q_mu, q_sigma = as_floats(p.mu, p.sigma, q.mu, q.sigma)
    ratio = p_sigma / q_sigma
    return (ratio.sqr() + ((p_mu - q_mu) / q_sigma).sqr() - 1) / 2 - ratio.log()


def _of_uniforms(p: Uniform, q: Uniform) -> Var:
    p_low, p_high, q_low, q_high = as_floats(p.low, p.high, q.low, q.high)
    is_beyond = (p_low < q_low) | (p_high > q_high)
    return ops.ternary(is_beyond, math.inf, ((q_high - q_low) / (p_high - p_low)).log())


def _of_categoricals(p: Categorical, q: Categorical) -> Var:
    if p.probs.shape[-1] != q.probs.shape[-1]:
        raise ShapeError(
            f"kl_divergence: there are {p.probs.shape[-1]} and {q.probs.shape[-1]} categories"
        )
    p_never, q_never = p.logits == -math.inf, q.logits == -math.inf
    terms = p.probs * ops.ternary(p_never | q_never, 0, p.logits - q.logits)
    return ops.ternary(q_never & ~p_never, math.inf, terms).sum(-1)


def _of_geometrics(p: Geometric, q: Geometric) -> Var:
    return p._cross_entropy(q) - p.entropy()


def _of_gammas(p: GammaDistribution, q: GammaDistribution) -> Var:
    a, p_rate, b, q_rate = as_floats(p.concentration, p.rate, q.concentration, q.rate)
    ratio = q_rate / p_rate
    of_shapes = (a - b) * ops.digamma(a) + ops.lgamma(b) - ops.lgamma(a)
    return of_shapes + a * (ratio - 1) - b * ratio.log()


_FORMULAS: dict[type, Callable[[Any, Any], Var]] = {
    Normal: _of_normals,
    Uniform: _of_uniforms,
    Categorical: _of_categoricals,
    Geometric: _of_geometrics,
    GammaDistribution: _of_gammas,
}
