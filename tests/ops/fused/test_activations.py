import numpy as np
import pytest
import torch
import torch.nn.functional as F

import jtvm as jt
from jtvm import nn
from tests.ops.fused.oracle import assert_close, check, normal


@pytest.mark.parametrize("name", ["relu", "gelu", "silu"])
def test_values_and_two_derivatives(name):
    check(getattr(nn, name), getattr(F, name), [3 * normal((5, 19))[0]], order=2)


@pytest.mark.parametrize("name", ["gelu", "silu"])
def test_large_inputs_have_finite_gradients(name):
    check(getattr(nn, name), getattr(F, name), [np.array([-1e4, -90.0, 0.0, 90.0, 1e4])])


@pytest.mark.parametrize(
    ("name", "settings"),
    [("gelu", {}), ("gelu", {"approximate": "tanh"}), ("silu", {}), ("mish", {})],
)
def test_three_derivatives_keep_their_digits_where_the_gate_saturates(name, settings):
    x = jt.array(np.arange(-12, 12, 1 / 64, "float32"))
    theirs = torch.tensor(x.numpy()).double().requires_grad_()
    found, wanted = getattr(nn, name)(x, **settings), getattr(F, name)(theirs, **settings)
    for _ in range(3):
        found = jt.grad(found.sum(), x, retain_graph=True)
        (wanted,) = torch.autograd.grad(wanted.sum(), theirs, create_graph=True)
        np.testing.assert_allclose(found.numpy(), wanted.detach(), rtol=0, atol=2e-6)


def test_half_precision_stays_half():
    check(nn.gelu, F.gelu, normal((7,)), dtype="float16")


def test_integers_become_floats():
    assert_close(nn.silu(jt.array([-2, 0, 3])), F.silu(torch.tensor([-2.0, 0, 3])))


def test_relu_passes_nan_on():
    np.testing.assert_array_equal(nn.relu(jt.array([np.nan, -1, 2])).numpy(), [np.nan, 0, 2])
