import math

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import nn
from tests.ops.fused.oracle import assert_close, normal


def squares(parameters):
    return sum((p * p).sum() for p in parameters)


@pytest.mark.parametrize(("limit", "order"), [(1, 2), (1e3, 2), (2, 1), (0.5, math.inf), (1, 1.5)])
def test_accumulated_gradients_are_clipped_as_in_torch(limit, order):
    arrays = normal((3, 5), (7,))
    parameters = [jt.array(a) for a in arrays]
    twins = [torch.tensor(a, requires_grad=True) for a in arrays]
    ours = nn.SGD([{"params": [p]} for p in parameters], 0.1)
    theirs = torch.optim.SGD(twins, 0.1)
    for _ in range(2):
        theirs.zero_grad()
        for _ in range(2):
            ours.backward(squares(parameters))
            squares(twins).backward()
        norm = ours.clip_grad_norm(limit, order)
        ours.step()
        assert_close(norm, torch.nn.utils.clip_grad_norm_(twins, limit, order))
        theirs.step()
    for parameter, twin in zip(parameters, twins, strict=True):
        assert_close(parameter, twin)
        assert_close(parameter.opt_grad(ours), twin.grad)


def test_only_waiting_gradients_count():
    used, unused, empty = jt.ones(7), jt.ones(7), jt.ones((0, 2))
    optimizer = nn.SGD([used, unused, empty], 0.1)
    optimizer.step(squares([unused]))
    assert optimizer.clip_grad_norm(1).item() == 0
    optimizer.backward(squares([used, empty]))
    assert optimizer.clip_grad_norm(1).item() == pytest.approx(math.sqrt(28))
    optimizer.clip_grad_value(0.25)
    optimizer.step()
    np.testing.assert_allclose(used.numpy(), 0.975)
    with pytest.raises(ValueError, match="max_norm is a number from 0 up"):
        optimizer.clip_grad_norm(-1)


def test_inputs_are_differentiated_but_not_trained():
    seen = []

    class Watch(jt.Function):
        def execute(self, x):
            return x

        def grad(self, dout):
            seen.append(dout)
            return dout

    p, x = jt.ones(7), jt.ones(7)
    optimizer = nn.SGD([p], 0.5)
    optimizer.step((Watch.apply(x) * p).sum())
    assert not seen
    optimizer.set_input_into_param_group([x, "other"])
    optimizer.step((Watch.apply(x) * p).sum())
    assert (seen[0].numpy() == 0.5).all()
    assert (x.numpy() == 1).all()
