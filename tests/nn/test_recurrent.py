import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import nn
from tests.nn.twins import assert_twins
from tests.ops.fused.oracle import normal


def with_state(layer, x, *state):
    return layer(x, state if len(state) > 1 else next(iter(state), None))


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("name", "options", "shapes"),
    [
        ("LSTM", {"bidirectional": True, "proj_size": 2}, [(2, 2, 3), (2, 2, 2), (2, 2, 5)]),
        ("GRU", {"batch_first": True}, [(2, 3, 3)]),
        ("RNN", {"num_layers": 2, "bidirectional": True, "nonlinearity": "relu"}, [(2, 3), (4, 5)]),
        ("LSTMCell", {}, [(2, 3), (2, 5), (2, 5)]),
        ("GRUCell", {"bias": False}, [(2, 3), (2, 5)]),
        ("RNNCell", {}, [(3,)]),
    ],
)
def test_as_in_pytorch(name, options, shapes):
    ours, theirs = (getattr(library, name)(3, 5, **options) for library in (nn, torch.nn))
    assert_twins(ours, theirs, normal(*shapes), with_state)


def test_dropout_comes_between_the_layers_and_only_in_training():
    layer = nn.RNN(3, 5, num_layers=2, bias=False, dropout=1.0)
    x = jt.ones((1, 2, 3))
    output, states = jt.fetch_sync(list(layer(x)))
    assert not output.any()
    assert states[0].all()
    assert layer.eval()(x)[0].numpy().all()


def test_a_subclass_may_bring_its_own_cell():
    class Summing(nn.RNNBase):
        def call_rnn_cell(self, input, hidden, suffix):
            return -input, hidden + input

    output, state = Summing("RNN", 2, 2)(jt.ones((3, 1, 2)))
    np.testing.assert_array_equal(output.numpy(), -np.ones((3, 1, 2)))
    assert state.numpy().tolist() == [[[3, 3]]]


def test_mistakes():
    layer = nn.LSTM(3, 5)
    with pytest.raises(ValueError, match=r"\[steps, batch, 3\].*not \[2, 2, 4\]"):
        layer(jt.ones((2, 2, 4)))
    with pytest.raises(TypeError, match=r"pair \(h, c\)"):
        layer(jt.ones((2, 2, 3)), jt.ones((1, 2, 5)))
    with pytest.raises(ValueError, match=r"state of shape \[1, 2, 5\], not \[2, 5\]"):
        nn.GRU(3, 5)(jt.ones((2, 2, 3)), jt.ones((2, 5)))
    with pytest.raises(ValueError, match="'tanh' or 'relu'"):
        nn.RNN(3, 5, nonlinearity="gelu")


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_gradient_of_a_cell_state_has_the_share_of_the_hidden_state(dtype):
    cell = nn.LSTMCell(3, 4, bias=False)
    cell.weight_ih, cell.weight_hh = jt.zeros([16, 3], dtype), jt.zeros([16, 4], dtype)
    ones = jt.ones([2, 4], dtype)
    hidden, state = cell(jt.ones([2, 3], dtype), (ones, ones))
    # Each gate is a half, and so is the new state.
    slope = 0.5 * (1 - np.tanh(0.5) ** 2)
    np.testing.assert_allclose(jt.grad(hidden.sum(), state).numpy(), slope, rtol=2e-3)
