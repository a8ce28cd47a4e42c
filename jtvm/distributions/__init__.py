"""Probability distributions, whose densities and entropies have gradients."""

from jtvm.distributions.continuous import Normal, Uniform
from jtvm.distributions.discrete import Categorical, Geometric, OneHotCategorical
from jtvm.distributions.divergence import kl_divergence
from jtvm.distributions.gamma import GammaDistribution

__all__ = [
    "Categorical",
    "GammaDistribution",
    "Geometric",
    "Normal",
    "OneHotCategorical",
    "Uniform",
    "kl_divergence",
]
