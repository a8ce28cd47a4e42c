"""In inference, weights move once to the layout that their contraction reads."""

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import nn
from jtvm.var import node_of
from tests.kernels import watch, whole_numbers

pytestmark = pytest.mark.usefixtures("nothing_pending")

IMAGES = whole_numbers(2, 6, 9, 9)


def layout_of(var):
    return node_of(var).buffer.layout


def layer():
    conv = nn.Conv2d(6, 24, 3, bias=False)
    conv.weight.assign(whole_numbers(24, 6, 3, 3))
    return conv


def assert_convolves(conv):
    expected = torch.conv2d(torch.tensor(IMAGES), torch.tensor(conv.weight.numpy()))
    np.testing.assert_array_equal(conv(jt.array(IMAGES)).numpy(), expected)


def test_weights_are_packed_once_and_keep_their_values():
    conv = layer().eval()
    with watch() as activity:
        assert_convolves(conv)
        assert_convolves(conv)
    assert len(activity.planned) <= 1
    assert layout_of(conv.weight).strides[0] == 1
    np.testing.assert_array_equal(conv.weight.numpy(), whole_numbers(24, 6, 3, 3))


def test_weights_that_were_just_drawn_are_packed_too():
    conv = layer()
    jt.init.kaiming_normal_(conv.weight)
    conv.eval()(jt.array(IMAGES)).sync()
    assert layout_of(conv.weight) is not None


def test_weights_that_are_loaded_later_are_packed_too():
    conv = layer().eval()
    conv.load_state_dict(conv.state_dict() | {"weight": whole_numbers(24, 6, 3, 3, seed=1)})
    assert_convolves(conv)
    assert layout_of(conv.weight) is not None


@pytest.mark.parametrize("is_early", [True, False])
def test_a_view_of_the_weights_stays_valid(is_early):
    conv = layer()
    view = conv.weight.data if is_early else None
    assert_convolves(conv.eval())
    view = view if is_early else conv.weight.data
    assert_convolves(conv)
    view[1, 2] = 7
    assert (conv.weight.numpy()[1, 2] == 7).all()
    assert_convolves(conv)


def test_tied_weights_do_not_take_the_plan_of_a_model_with_separate_ones():
    x, a, b = (whole_numbers(32, 32, seed=seed) for seed in range(3))
    for is_tied in (False, True, False):
        encoder, decoder = nn.Linear(32, 32), nn.Linear(32, 32)
        encoder.weight.assign(a)
        decoder.weight.assign(encoder.weight.clone() if is_tied else b)
        y = nn.linear(jt.array(x), encoder.eval().weight) @ decoder.eval().weight
        np.testing.assert_array_equal(y.numpy(), x @ a.T @ (a if is_tied else b))


def test_switching_modes_at_every_step_stops_moving_the_weights():
    linear, x = nn.Linear(16, 24), jt.array(whole_numbers(8, 16))
    optimizer, layouts = nn.SGD(linear.parameters(), 0.01), []
    for _ in range(3):
        linear.eval()(x).sync()
        layouts.append(layout_of(linear.weight))
        optimizer.step(linear.train()(x).sum())
        layouts.append(layout_of(linear.weight))
    assert len(set(layouts[1:])) == 1


@pytest.mark.parametrize("shape", [(1000, 97), (97, 1000), (3, 800, 50)])
def test_a_large_result_in_another_layout_is_read_in_order(shape):
    data = whole_numbers(*shape)
    turned = (jt.array(data).transpose() + 1).sync()
    assert layout_of(turned) is not None
    np.testing.assert_array_equal(turned.numpy(), data.T + 1)
    np.testing.assert_array_equal(turned.data, data.T + 1)
    np.testing.assert_array_equal((turned * 2).numpy(), 2 * data.T + 2)


def test_fresh_weights_are_not_drawn_again_at_every_call():
    linear, x = nn.Linear(16, 24), jt.array(whole_numbers(8, 16))
    for _ in range(3):
        linear(x).sync()
    assert node_of(linear.weight).buffer is not None
