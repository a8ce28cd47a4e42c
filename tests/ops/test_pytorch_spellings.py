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


def test_a_count_still_chooses_between_two_masks():
    counts, a, b = jt.array([0, 2, 2]), jt.array([False, True, False]), jt.array([True] * 3)
    assert counts.where(a, b).tolist() == counts.where(a, True).tolist() == [True, True, False]


def test_matrices():
    data = sample(2, 3)
    x = jt.array(data)
    assert jt.eye(2, dtype="int8").dtype == "int8"
    np.testing.assert_array_equal(jt.mm(jt.eye(2), x).numpy(), data)
    np.testing.assert_array_equal(x.T.mm(jt.eye(2, 4)).numpy(), data.T @ np.eye(2, 4))
    assert (jt.ones((2, 3, 4)).T.shape, jt.ones(3).T.shape) == ([4, 3, 2], [3])
    with pytest.raises(ValueError, match="two matrices"):
        jt.mm(x, x[0])


@pytest.mark.parametrize("convert", [jt.from_numpy, jt.as_tensor])
def test_an_array_keeps_its_dtype_and_is_copied(convert):
    data = np.array([2**40, 1])
    x = convert(data)
    data[:] = 0
    assert (x.dtype, x.tolist()) == ("int64", [2**40, 1])


def test_other_data_than_arrays():
    x = jt.as_tensor([1.5])
    assert x.dtype == "float32"
    assert jt.as_tensor(x) is x
    assert jt.as_tensor(x, "int8").tolist() == [1]
    with pytest.raises(TypeError, match="not a list"):
        jt.from_numpy([1.5])


def test_set_grad_enabled_as_a_call_a_scope_and_a_decorator():
    @jt.set_grad_enabled(False)
    def frozen():
        return jt.ones(1)

    with jt.enable_grad():
        assert not frozen().requires_grad
        assert jt.ones(1).requires_grad
        jt.set_grad_enabled(False)
        with jt.set_grad_enabled(True):
            assert jt.ones(1).requires_grad
        assert not jt.ones(1).requires_grad
    assert not jt.flags.no_grad


@pytest.mark.parametrize(("size", "padding", "dilation"), [(3, 1, 1), ((4, 3), (2, 1), (1, 2))])
def test_a_window_of_minus_infinity_keeps_its_gradient_out_of_the_padding(size, padding, dilation):
    data = np.full((1, 8, 5, 6), -np.inf, "float32")
    data[0, 1:, 2:] = sample(7, 3, 6)
    x, theirs = jt.array(data), torch.tensor(data, requires_grad=True)
    mine = jt.grad(nn.max_pool2d(x, size, 1, padding, dilation), x)
    F.max_pool2d(theirs, size, 1, padding, dilation).sum().backward()
    np.testing.assert_array_equal(mine.numpy(), theirs.grad)


def test_scaling_by_frequency_leaves_an_infinite_row_as_it_is():
    data, ids = np.array([[np.inf, 1], [2, -np.inf], [3, 4]], "float32"), [0, 1, 0, 0, 0]
    table = jt.array(data)
    rows = nn.embedding(jt.array(ids), table, scale_grad_by_freq=True)
    np.testing.assert_array_equal(rows.numpy(), data[ids])
    assert jt.grad(rows, table).tolist() == [[1, 1], [1, 1], [0, 0]]


def test_one_set_grad_enabled_serves_again():
    mode = jt.set_grad_enabled(False)
    first, second = mode(lambda: jt.ones(1)), mode(lambda: jt.zeros(1))
    with mode:
        assert not jt.ones(1).requires_grad
    assert [x.requires_grad for x in (first(), second(), jt.ones(1))] == [False, False, True]
