import numpy as np
import pytest
import torch
import torch.nn.functional as F

import jtvm as jt
from jtvm import nn


def test_certain_probabilities_give_pytorchs_finite_loss():
    chances, targets, weights = [0, 1, 0, 1, 1e-9], [0, 1, 1, 0, 0], [1, 2, 3, 4, 5]
    x, tensor = jt.array(chances), torch.tensor(chances, requires_grad=True)
    given = (torch.tensor(v).float() for v in (targets, weights))
    expected = F.binary_cross_entropy(tensor, *given, reduction="none")
    expected.sum().backward()
    losses = nn.bce_loss(x, targets, weights, reduction="none")
    np.testing.assert_allclose(losses.numpy(), expected.detach(), rtol=1e-5)
    np.testing.assert_allclose(jt.grad(losses, x).numpy(), tensor.grad, rtol=1e-5)
    assert nn.bce_loss(x, targets, weights, size_average=False).item() == pytest.approx(700)


def test_a_target_of_zero_adds_nothing_to_the_divergence():
    assert nn.KLDivLoss()(jt.array([-np.inf, -2.0]), jt.array([0.0, 1.0])).item() == 1


def test_ctc_is_infinite_with_no_alignment_and_names_bad_input():
    logs = jt.zeros((1, 1, 3))
    assert jt.ctc_loss(logs, [[1, 2]], [1], [2]).item() == np.inf
    with pytest.raises(IndexError, match="input_lengths"):
        jt.ctc_loss(logs, [[1, 2]], [2], [2]).item()
    with pytest.raises(IndexError, match="3 classes"):
        jt.ctc_loss(logs, [[1, 3]], [1], [2]).item()


def test_mistakes():
    x = jt.ones((2, 3))
    with pytest.raises(ValueError, match=r"l1_loss: the shapes \[2, 3\] and \[2\]"):
        nn.l1_loss(x, jt.ones((2,)))
    with pytest.raises(ValueError, match="beta must not be negative"):
        nn.smooth_l1_loss(x, x, beta=-1)
    with pytest.raises(IndexError, match="3 classes of nll_loss"):
        nn.nll_loss(x, jt.array([0, 3])).item()
