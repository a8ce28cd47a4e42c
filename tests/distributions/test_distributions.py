"""Samples and edge cases. The table of operators has the densities, entropies and divergences."""

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm.distributions import (
    Categorical,
    GammaDistribution,
    Geometric,
    Normal,
    OneHotCategorical,
    Uniform,
    kl_divergence,
)
from tests.ops.checks import assert_close, assert_same

COUNT = 20_000


@pytest.fixture(autouse=True)
def _seeded():
    jt.set_seed(5)


def assert_mean(samples, expected):
    """Within five standard errors, along axis 0."""
    values = np.asarray(samples, "float64")
    assert np.all(np.abs(values.mean(0) - expected) <= 5 * values.std(0) / len(values) ** 0.5)


@pytest.mark.parametrize(
    ("ours", "theirs", "parameters"),
    [
        (Normal, torch.distributions.Normal, [[-1.0, 3, 0], [0.5, 2, 1]]),
        (Uniform, torch.distributions.Uniform, [[-1.0, 3, 0], [0.5, 9, 1]]),
        (GammaDistribution, torch.distributions.Gamma, [[0.2, 1, 30], [0.5, 2, 1]]),
    ],
)
def test_continuous_samples_fill_each_decile(ours, theirs, parameters):
    samples = ours(*parameters).sample((COUNT, 3)).numpy()
    quantiles = theirs(*map(torch.tensor, parameters)).cdf(torch.tensor(samples)).numpy()
    deciles = np.arange(1, 10) / 10
    assert_mean(quantiles[..., None] < deciles, deciles)


def test_gradients_reach_the_parameters_through_a_sample():
    mu, sigma = jt.array([1.0]), jt.array([2.0])
    samples = Normal(mu, sigma).sample((7,))
    by_mu, by_sigma = jt.grad(samples, [mu, sigma])
    assert_close(by_mu, 7)
    assert_close(by_sigma, ((samples.numpy() - 1) / 2).sum())


def test_a_gamma_sample_has_the_gradient_of_its_quantile():
    concentration = jt.array([0.2, 1, 2.5, 30])
    samples = GammaDistribution(concentration, 2).rsample()
    standard = torch.tensor(2 * samples.numpy())
    expected = torch._standard_gamma_grad(torch.tensor(concentration.numpy()), standard) / 2
    assert_close(jt.grad(samples, concentration), expected.numpy(), 2e-3)


def test_the_facts_of_a_gamma_distribution():
    ours, theirs = (
        GammaDistribution([0.5, 3], 2),
        torch.distributions.Gamma(torch.tensor([0.5, 3]), 2),
    )
    for name in ("mean", "mode", "variance"):
        assert_close(getattr(ours, name)(), getattr(theirs, name).numpy())
    assert_close(ours.cdf(0.7), theirs.cdf(torch.tensor(0.7)).numpy())


def test_geometric_samples_count_failures():
    chances = np.array([0.01, 0.5, 1])
    samples = Geometric(chances).sample((COUNT, 3))
    assert samples.dtype == "int32"
    assert_mean(samples.numpy(), 1 / chances - 1)
    assert_mean(samples.numpy() == 0, chances)
    assert_close(Geometric(logits=0).prob, 0.5)
    assert_close(Geometric(0.25).logits, -np.log(3))


@pytest.mark.parametrize("spelling", ["logits", "probs"])
def test_a_geometric_with_rare_successes_has_a_finite_entropy_and_divergence(spelling):
    def cross_entropy(x, y):
        return -logsigmoid(y) - logsigmoid(-y) * (-x).exp()

    logsigmoid = torch.nn.functional.logsigmoid
    pairs = [(-80, -75), (-60, -2), (-41, -39), (-39, -41), (-2, -80), (1, 2)]
    if spelling == "logits":
        pairs += [(-102.5, -100), (-300, -310), (-100, -45)]
    values = torch.tensor(pairs, dtype=torch.float32).T
    values = values if spelling == "logits" else values.sigmoid()
    given, theirs = jt.array(values.numpy()), values.double().requires_grad_()
    p, q = (Geometric(**{spelling: given[n]}) for n in range(2))
    x, y = theirs if spelling == "logits" else theirs.logit()
    entropy = cross_entropy(x, x)
    for found, wanted in [
        (p.entropy(), entropy),
        (kl_divergence(p, q), cross_entropy(x, y) - entropy),
    ]:
        np.testing.assert_allclose(found.numpy(), wanted.detach(), rtol=1e-4)
        slopes = jt.grad(found, given).numpy()
        (wanted_slopes,) = torch.autograd.grad(wanted.sum(), theirs, retain_graph=True)
        np.testing.assert_allclose(slopes, wanted_slopes.float(), rtol=1e-4)


def test_categorical_samples_have_the_sample_shape_first():
    probs = np.array([[0.1, 0, 0.9], [0.5, 0.25, 0.25]])
    indices, rows = (kind(probs).sample([COUNT]) for kind in (Categorical, OneHotCategorical))
    assert (indices.shape, indices.dtype, rows.dtype) == ([COUNT, 2], "int32", "float32")
    assert_mean(np.eye(3)[indices.numpy()], probs)
    assert_mean(rows.numpy(), probs)
    assert Categorical(probs[0]).sample().shape == [1]
    assert OneHotCategorical(probs[0]).sample().shape == [3]
    assert Categorical(probs).sample((4, 5)).shape == [4, 5, 2]


@pytest.mark.parametrize(("name", "given"), [("probs", [1.0, 0, 1]), ("logits", [0, -np.inf, 0])])
def test_an_impossible_category_spoils_no_value_and_no_gradient(name, given):
    x = jt.array(given)
    p, q = Categorical(**{name: x}), Categorical([1, 2, 1])
    results = jt.concat([p.entropy(), -p.log_prob(2), kl_divergence(p, q)])
    assert_close(results, np.log([2, 2, 2]))
    assert np.isfinite(jt.grad(results, x).numpy()).all()
    assert_same(kl_divergence(q, p), np.inf)


def test_values_outside_the_support():
    assert_close(Uniform(0, 2).log_prob([-1, 0, 2]), [-np.inf, -np.log(2), -np.inf])
    assert_same(kl_divergence(Uniform(0, 2), Uniform(0, 1)), np.inf)
    assert_same(Geometric(1).log_prob([0, 1]), [0, -np.inf])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Normal(0, -1), "sigma > 0, but got -1"),
        (lambda: Uniform(2, 1), "low < high"),
        (lambda: Geometric(0), "0 < p <= 1"),
        (lambda: GammaDistribution(1, 0), "rate > 0"),
        (lambda: Categorical([0, 0]), "with a sum > 0"),
        (Categorical, "exactly one of probs, logits"),
        (lambda: Normal(jt.zeros(3), 1).sample((5,)), r"did you mean \[5, 3\]"),
        (lambda: kl_divergence(Normal(0, 1), Uniform(0, 1)), "not Normal and Uniform"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()


def test_a_normal_has_pytorchs_names_for_its_parameters():
    normal = Normal(1, scale=2)
    assert (normal.loc, normal.scale) == (1, 2)
