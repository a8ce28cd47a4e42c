"""What the tests of the operators share."""

import numpy as np
import torch

import jtvm as jt


def sample(*shape, dtype="float32", low=-2.0, high=2.0, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(dtype)


def assert_same(var, expected, dtype=None):
    """Equal values and shape, where NumPy's rank 0 is shape [1]."""
    expected = np.atleast_1d(expected)
    assert var.shape == expected.shape
    np.testing.assert_array_equal(var.numpy(), expected)
    if dtype is not None:
        assert var.dtype == dtype
        assert var.numpy().dtype.name == dtype


def assert_close(var, expected, tolerance=1e-5):
    expected = np.atleast_1d(expected)
    assert var.shape == expected.shape
    np.testing.assert_allclose(
        var.numpy().astype("float64"), expected, rtol=tolerance, atol=tolerance
    )


def check_against_torch(ours, theirs, *arrays, order=1, tolerance=1e-4):
    """The value, and the gradients up to `order` of randomly weighted sums, against float64."""
    inputs = [jt.array(data, data.dtype) for data in arrays]
    references = [torch.tensor(data, dtype=torch.float64, requires_grad=True) for data in arrays]
    results, expected = [ours(*inputs)], [torch.atleast_1d(theirs(*references))]
    pairs = list(zip(results, expected, strict=True))
    for seed in range(order):
        weights = [sample(*value.shape, seed=seed + 1) for value in expected]
        loss = sum((value * w).sum() for value, w in zip(results, weights, strict=True))
        total = sum((v * torch.tensor(w)).sum() for v, w in zip(expected, weights, strict=True))
        with jt.flag_scope(log_silent=1):
            results = jt.grad(loss, inputs)
        anchored = total + 0 * sum((reference * reference).sum() for reference in references)
        expected = torch.autograd.grad(anchored, references, create_graph=True)
        pairs += zip(results, expected, strict=True)
    jt.sync([value for value, _ in pairs])
    for value, reference in pairs:
        assert_close(value, reference.detach().numpy(), tolerance)
