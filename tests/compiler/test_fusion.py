"""How many kernels a program becomes, and what it stores."""

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import nn
from tests.kernels import address_of, bytes_allocated_by, run, stored, whole_numbers

pytestmark = pytest.mark.usefixtures("nothing_pending")
DATA = np.random.default_rng(0).normal(size=(33, 70)).astype("float32")


def assert_close(var, expected):
    np.testing.assert_allclose(var.numpy(), np.asarray(expected), rtol=1e-5, atol=1e-5)


def softmax_by_hand(x):
    shifted = (x - x.max(1, keepdims=True)).exp()
    return shifted / shifted.sum(1, keepdims=True)


def layer_norm_by_hand(x):
    centred = x - x.mean(1, keepdims=True)
    return centred / ((centred * centred).mean(1, keepdims=True) + 1e-5).sqrt()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (softmax_by_hand, lambda x: x.softmax(1)),
        (lambda x: nn.softmax(x * 2, 1) + 1, lambda x: (x * 2).softmax(1) + 1),
        (layer_norm_by_hand, lambda x: torch.layer_norm(x, [70])),
        (
            nn.LayerNorm(70, elementwise_affine=False),
            lambda x: torch.layer_norm(x, [70]),
        ),
    ],
    ids=["softmax by hand", "softmax", "layer norm by hand", "layer norm"],
)
def test_reducing_and_broadcasting_over_the_same_rows_is_one_kernel(ours, theirs):
    with jt.no_grad():
        y = ours(stored(DATA))
    assert run(y).templates == ["rows"]
    assert_close(y, theirs(torch.tensor(DATA).double()))


def test_elementwise_work_joins_a_matmul_on_both_sides():
    a, b, bias = whole_numbers(33, 20), whole_numbers(20, 41), whole_numbers(41)
    y = nn.relu(stored(a) @ stored(b) + stored(bias))
    assert run(y).templates == ["contraction"]
    np.testing.assert_array_equal(y.numpy(), np.maximum(a @ b + bias, 0))
    with jt.no_grad():
        z = (stored(a) @ stored(b)).abs() * 2 - stored(bias)
    assert bytes_allocated_by(z.sync) == z.nbytes
    np.testing.assert_array_equal(z.numpy(), abs(a @ b) * 2 - bias)


def test_a_chain_stores_only_its_result():
    x = stored(DATA)
    with jt.no_grad():
        held = (x * 2).tanh()
        y = (held.reshape(70, 33).t()[1:] + 1).abs()
    assert bytes_allocated_by(y.sync) == y.nbytes
    assert_close(y, abs(np.tanh(DATA * 2).reshape(70, 33).T[1:] + 1))
    assert_close(held, np.tanh(DATA * 2))


def test_several_outputs_share_a_kernel():
    x = stored(DATA)
    shared = x.exp()
    outputs = shared + 1, shared * x, x > 0, shared.sum(1), x.max(1)
    assert len(run(*outputs).schedules) == 1
    e = np.exp(DATA)
    expected = e + 1, e * DATA, DATA > 0, e.sum(1), DATA.max(1)
    for output, want in zip(outputs, expected, strict=True):
        assert_close(output, want)


@pytest.mark.parametrize("stops", [False, True])
def test_stop_fuse_is_a_boundary(stops):
    with jt.no_grad():
        middle = stored(DATA) + 1
        y = (middle.stop_fuse() if stops else middle) * 3
    assert len(run(y).schedules) == 1 + stops
    assert (address_of(middle) != 0) == stops
    assert_close(y, (DATA + 1) * 3)


def test_a_value_read_at_other_points_is_finished_first():
    data = whole_numbers(21, 21)
    x = stored(data)
    y = (x + x.sum(1, keepdims=True)).sync(weak_sync=False) * x
    z = y + y.t() + y[::-1] - y.sum(0) + y.sum(1)
    run(y, z)
    want = (data + data.sum(1, keepdims=True)) * data
    expected = want + want.T + want[::-1] - want.sum(0) + want.sum(1)
    np.testing.assert_array_equal(z.numpy(), expected)


def test_a_very_long_chain_becomes_few_distinct_kernels_of_bounded_size():
    x = y = stored(np.arange(10, dtype="float32"))
    for _ in range(1000):
        y = y.abs() + x
    (gradient,) = jt.grad(y.sum(), [x])
    schedules = run(y, gradient).schedules
    np.testing.assert_array_equal(y.numpy(), np.arange(10) * 1001)
    np.testing.assert_array_equal(gradient.numpy(), [1] + [1001] * 9)
    assert max(len(schedule.kernel.values) for schedule in schedules) <= 256
    assert len(set(schedules)) <= 20
    assert len(schedules) < 1000


def test_a_value_used_twice_at_each_step_is_not_expanded_into_a_tree():
    data = expected = whole_numbers(10, dtype="int32")
    y = stored(data)
    for _ in range(60):
        y, expected = y * y + y[::-1], expected * expected + expected[::-1]
    assert sum(len(schedule.kernel.values) for schedule in run(y).schedules) < 2000
    np.testing.assert_array_equal(y.numpy(), expected)


@pytest.mark.parametrize("name", ["gelu", "silu"])
def test_a_large_activation_keeps_its_value_and_its_slope_and_nothing_else(name):
    data = [whole_numbers(*shape) / 8 for shape in [(256, 16), (16, 512), (512, 16)]]
    x, first, second = map(stored, data)
    loss = (getattr(nn, name)(x @ first) @ second).sqr().sum()
    gradients = [gradient.stop_grad() for gradient in jt.grad(loss, [first, second])]
    del loss
    (plan,) = run(*gradients).plans
    # The third is the gradient of the hidden layer.
    assert sum(plan.buffers[n].size == 256 * 512 for n in plan.temporaries) == 3
    x, first, second = (torch.tensor(array, requires_grad=True) for array in data)
    (getattr(torch.nn.functional, name)(x @ first) @ second).square().sum().backward()
    for got, wanted in zip(gradients, (first.grad, second.grad), strict=True):
        np.testing.assert_allclose(got.numpy(), wanted, atol=1e-5 * wanted.abs().max())
