"""Compares a layer with PyTorch's of the same name and parameters."""

import numpy as np
import torch

import jtvm as jt


def leaves(value):
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [value]


def assert_twins(ours, theirs, inputs, call=lambda layer, *inputs: layer(*inputs)):
    """The results, and the gradients of the float inputs and of all the parameters."""
    rng = np.random.default_rng(1)
    state = {k: rng.uniform(-0.7, 0.7, v.shape) for k, v in theirs.state_dict().items()}
    theirs.double().load_state_dict({k: torch.tensor(v) for k, v in state.items()})
    ours.load_state_dict(state, strict=True)
    variables = list(map(jt.array, inputs))
    tensors = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in inputs]
    results, expected = leaves(call(ours, *variables)), leaves(call(theirs, *tensors))
    floats = [n for n, x in enumerate(tensors) if x.requires_grad]
    named = dict(theirs.named_parameters())
    results += jt.grad(
        sum(x.sin().sum() for x in results),
        [*(variables[n] for n in floats), *(ours.state_dict()[name] for name in named)],
    )
    expected += torch.autograd.grad(
        sum(x.sin().sum() for x in expected), [*(tensors[n] for n in floats), *named.values()]
    )
    for got, want in zip(jt.fetch_sync(results), expected, strict=True):
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want.detach(), rtol=1e-4, atol=2e-5)
