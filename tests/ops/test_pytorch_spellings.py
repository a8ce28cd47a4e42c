"""Calls that are written for PyTorch, and mean the same here."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import jtvm as jt
from jtvm import nn
from jtvm.reference import evaluate
from tests.ops.checks import sample

CALLS = {
    "sum": lambda lib, f, x: (x > 0).sum(1, dtype=lib.float64),
    "mean": lambda lib, f, x: x.mean(0, dtype=lib.float64),
    "cumsum": lambda lib, f, x: (x > 0).cumsum(1, dtype=lib.int8),
    "cumprod": lambda lib, f, x: x.cumprod(1, dtype=lib.float64),
    "softmax": lambda lib, f, x: f.log_softmax(x.half(), 1, dtype=lib.float32),
    "var": lambda lib, f, x: x.var(dim=1, correction=2),
    "std": lambda lib, f, x: x.std(dim=1, correction=0),
    "amax": lambda lib, f, x: lib.amax(x, 1) - x.amin(1),
    "clip": lambda lib, f, x: lib.clip(x, -1, 1) + x.clip(min=0).neg(),
    "transpose": lambda lib, f, x: x.transpose(dim0=1, dim1=0) + x.transpose(0, dim1=1),
    "permute": lambda lib, f, x: x.permute(dims=(1, 0)),
    "ranks": lambda lib, f, x: x.topk(2).values + x.kthvalue(2, 1, True).indices,
    "squashing": lambda lib, f, x: f.sigmoid(x) + f.tanh(x) + f.logsigmoid(x),
    "alpha": lambda lib, f, x: x.add(x.cos(), alpha=0.3).sub_(x, alpha=2).add_(2, alpha=3),
    "lerp": lambda lib, f, x: lib.lerp(x, x.cos(), x.sigmoid()).lerp_(x, 0.2).lerp(x.sin(), 0.9),
    "copy_": lambda lib, f, x: x.double().copy_(x[0].gt(0)),
    "order": lambda lib, f, x: x.ge(x[0]) ^ x.le(x[1]) ^ x.lt(x[2]) ^ x.gt(x[0]) ^ x.eq(x[1]),
    "tensor": lambda lib, f, x: lib.tensor([1, 2], dtype=lib.long),
    "bce": lambda lib, f, x: f.binary_cross_entropy(x.sigmoid(), x.cos().abs(), reduction="none"),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_value_and_dtype_are_pytorchs(name):
    data = sample(3, 5)
    (got,) = evaluate([CALLS[name](jt, nn, jt.array(data))._node])
    want = CALLS[name](torch, F, torch.tensor(data)).numpy()
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, strict=True)


def test_settings_that_are_no_numbers_are_named():
    with pytest.raises(ValueError, match="correction is a number, not 'n'"):
        jt.ones(3).std(correction="n")
    with pytest.raises(ValueError, match="p is a probability between 0 and 1, not None"):
        nn.Dropout(None)


def test_random_integers_take_pytorchs_shapes_and_seed():
    jt.manual_seed(0)
    first = jt.randint(3, (20, 2))
    jt.manual_seed(0)
    assert first.tolist() == jt.randint(0, 3, size=(20, 2)).tolist()
    assert (first.shape, set(first.numpy().flat)) == ((20, 2), {0, 1, 2})


def test_copy_keeps_the_marks_and_shares_no_memory():
    trained, frozen, source = jt.zeros(2), jt.zeros(2).requires_grad_(False), jt.array([1.0, 2.0])
    with jt.inference_mode():
        trained.copy_(source).sync()
        frozen.copy_(source).sync()
    source.data[0] = 5
    assert [(x.tolist(), x.requires_grad) for x in (trained, frozen)] == [
        ([1, 2], True),
        ([1, 2], False),
    ]
    assert jt.is_tensor(frozen.requires_grad_())
    assert frozen.requires_grad
    assert (frozen.is_floating_point(), jt.long.is_floating_point) == (True, False)
    with pytest.raises(ValueError, match="does not fit"):
        trained.copy_(jt.ones((3, 2)))


@pytest.mark.parametrize("wrap", [lambda step: step, jt.jit])
def test_a_moving_average_of_weights(wrap):
    def averaged(lib, descend, wrap):
        weight = lib.tensor([1.0, -2.0]).requires_grad_()
        slow, fast, latest = (lib.zeros(2).requires_grad_(False) for _ in range(3))
        optimizer = lib.optim.SGD([weight], 0.1)

        @wrap
        def step():
            descend(optimizer, (weight * weight).sum())
            with lib.no_grad():
                slow.mul_(0.9).add_(weight, alpha=0.1)
                fast.lerp_(weight, 0.6)
                latest.copy_(weight)

        for _ in range(8):
            step()
        return [x.tolist() for x in (slow, fast, latest)]

    def in_torch(optimizer, loss):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    want = averaged(torch, in_torch, lambda step: step)
    np.testing.assert_allclose(averaged(jt, jt.optim.SGD.step, wrap), want, 1e-5)
