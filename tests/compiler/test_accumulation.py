"""The gradients of an unrolled loop."""

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import nn
from tests.kernels import run

pytestmark = pytest.mark.usefixtures("nothing_pending")


def recur(linear, stack, inputs, weight, hidden):
    outputs = []
    for x in inputs:
        hidden = (x + linear(hidden, weight)).tanh()
        outputs.append(hidden)
    return (stack(outputs) * inputs).sum() + (weight * weight).sum()


def gradients(turns, batch=5):
    rng = np.random.default_rng(turns)
    shapes = (turns, batch, 24), (24, 24), (batch, 24)
    arrays = [rng.normal(size=shape).astype("float32") / 4 for shape in shapes]
    tensors = [torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in arrays]
    loss = recur(torch.nn.functional.linear, torch.stack, *tensors)
    variables = list(map(jt.array, arrays))
    found = jt.grad(recur(nn.linear, jt.stack, *variables), variables, retain_graph=False)
    activity = run(*found)
    for value, expected in zip(found, torch.autograd.grad(loss, tensors), strict=True):
        np.testing.assert_allclose(value.numpy(), expected, atol=2e-5)
    return activity


def test_a_weights_gradient_is_one_product_for_all_turns():
    assert gradients(12).templates.count("contraction") == 2 * 12 + 1


def test_a_batch_of_one_has_products_with_no_depth():
    assert gradients(9, batch=1).runs == 1


def test_more_turns_take_about_as_many_different_kernels():
    few, many = (len(set(gradients(turns).schedules)) for turns in (12, 24))
    assert many <= few + 2
