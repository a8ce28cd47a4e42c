"""Compares a function's value and derivatives with those of its float64 twin in PyTorch."""

import numpy as np
import torch

import jtvm as jt

TOLERANCES = {"float32": 2e-5, "float64": 1e-10, "float16": 4e-3, "bfloat16": 3e-2}


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) for shape in shapes]


def assert_close(actual, expected, dtype="float32"):
    """The error may be a fraction of the largest element, since sums cancel."""
    expected = np.atleast_1d(expected.detach().numpy())
    assert tuple(actual.shape) == expected.shape
    assert actual.dtype == dtype
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1.0)
    np.testing.assert_allclose(
        actual.numpy().astype("float64"), expected, rtol=0, atol=TOLERANCES[dtype] * scale
    )


def check(ours, theirs, arrays, order=1, dtype="float32"):
    """Each round differentiates a random mix of the squares of the results of the one before."""
    rng = np.random.default_rng(1)

    def twins(array):
        var = jt.array(array, dtype=dtype)
        return var, torch.tensor(var.numpy().astype("float64"), requires_grad=True)

    inputs, references = zip(*map(twins, arrays), strict=True)
    results, expected = [ours(*inputs)], [theirs(*references)]
    for derivative in range(order + 1):
        jt.sync(results)
        for result, reference in zip(results, expected, strict=True):
            assert_close(result, reference, dtype)
        if derivative == order:
            return
        loss = reference_loss = 0
        for result, reference in zip(results, expected, strict=True):
            mix, reference_mix = twins(rng.normal(size=tuple(result.shape)))
            loss += (result * result * mix).sum()
            reference_loss += (reference * reference * reference_mix).sum()
        results = jt.grad(loss, list(inputs))
        expected = torch.autograd.grad(reference_loss, references, create_graph=True)
