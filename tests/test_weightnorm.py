import copy

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import nn
from jtvm.weightnorm import remove_weight_norm, weight_norm
from tests.nn.twins import assert_twins
from tests.ops.fused.oracle import normal


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("arguments", [(), ("weight", -1)])
def test_as_in_pytorch(arguments):
    ours = weight_norm(nn.Linear(3, 2), *arguments)
    assert_twins(ours, torch.nn.utils.weight_norm(torch.nn.Linear(3, 2)), normal((4, 3)))


def test_it_trains_under_jit_and_can_be_removed():
    x = jt.array(normal((4, 3))[0])
    plain = weight_norm(nn.Linear(3, 2))
    replayed = copy.deepcopy(plain)
    for layer, wrapped in ((plain, lambda f: f), (replayed, jt.jit)):
        optimizer = nn.SGD(layer.parameters(), lr=0.05)
        step = wrapped(lambda layer, optimizer: optimizer.step(layer(x).sqr().sum()))
        for _ in range(6):
            step(layer, optimizer)
    expected = plain(x).numpy()
    remove_weight_norm(replayed.eval()).train()
    assert sorted(replayed.state_dict()) == ["bias", "weight"]
    assert replayed.weight.requires_grad
    np.testing.assert_allclose(replayed(x).numpy(), expected, atol=1e-5)


def test_mistakes():
    with pytest.raises(ValueError, match="no float Var 'kernel'"):
        weight_norm(nn.Linear(3, 2), "kernel")
    with pytest.raises(ValueError, match="already"):
        weight_norm(weight_norm(nn.Linear(3, 2)))
    with pytest.raises(ValueError, match="has no norm"):
        remove_weight_norm(nn.Linear(3, 2))
