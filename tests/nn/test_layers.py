import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import nn
from tests.ops.fused.oracle import assert_close, normal


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Linear", (7, 3)),
        ("Conv2d", (4, 6, (3, 2), 2, 1, 2, 2)),
        ("ConvTranspose2d", (4, 6, 3, 2, 1, 1, 2, False, 2)),
        ("BatchNorm2d", (4, 0.1)),
        ("LayerNorm", ((5, 7), 0.1)),
        ("GroupNorm", (2, 4, 0.1)),
        ("AvgPool2d", (3, 2, 1, True, False)),
        ("Softmax", (1,)),
        ("Flatten", ()),
        ("Identity", (3,)),
        *((name, ()) for name in ("ReLU", "GELU", "SiLU", "Sigmoid", "Tanh")),
    ],
)
def test_a_layer_takes_the_arguments_and_weights_of_its_torch_twin(name, arguments):
    ours, theirs = getattr(nn, name)(*arguments), getattr(torch.nn, name)(*arguments).double()
    state = {path: value.numpy() for path, value in theirs.state_dict().items()}
    state.pop("num_batches_tracked", None)
    ours.load_state_dict(state, strict=True)
    (x,) = normal((2, 4, 5, 7))
    assert_close(ours(jt.array(x)), theirs(torch.tensor(x)))


@pytest.mark.parametrize(
    ("layer", "fan"),
    [
        (lambda: nn.Linear(25, 300), 25),
        (lambda: nn.Conv(8, 300, 3, groups=2), 36),
        (lambda: nn.ConvTranspose(2, 300, 2), 1200),
    ],
)
def test_weights_and_biases_start_uniform(layer, fan):
    jt.set_seed(0)
    for parameter in layer().parameters():
        values = parameter.numpy() * np.sqrt(fan)
        assert -1.0001 < values.min() < -0.9
        assert 0.9 < values.max() < 1.0001


@pytest.mark.parametrize("padding_idx", [None, -2])
def test_embedding(padding_idx):
    ours, theirs = nn.Embedding(6, 3, padding_idx), torch.nn.Embedding(6, 3, padding_idx).double()
    assert ours.weight.numpy()[4].any() == (padding_idx is None)
    ours.load_state_dict({"weight": theirs.weight.detach().numpy()})
    tokens, (mix,) = np.array([[4, 0, 5], [0, 0, 4]]), normal((2, 3, 3))
    rows, expected = ours(jt.array(tokens)), theirs(torch.tensor(tokens))
    expected.backward(torch.tensor(mix))
    assert_close(rows, expected)
    assert_close(jt.grad(rows * jt.array(mix), ours.weight), theirs.weight.grad)


@pytest.mark.parametrize("tokens", [[6], [1.0], [True] * 6])
def test_embedding_of_what_is_no_row(tokens):
    with pytest.raises(IndexError):
        nn.Embedding(6, 3)(jt.array(tokens)).sync()


def test_dropout_masks_values_and_gradients_alike():
    jt.set_seed(0)
    layer, x = nn.Dropout(0.25).train(), jt.ones((10_000,))
    y = layer(x)
    np.testing.assert_allclose(np.unique(y.numpy()), [0, 4 / 3])
    assert (y.numpy() == 0).mean() == pytest.approx(0.25, abs=0.02)
    np.testing.assert_array_equal(jt.grad(y, x).numpy(), y.numpy())
    assert (layer(x).numpy() != y.numpy()).any()


def test_dropout_is_off_until_train_and_after_eval():
    layer, x = nn.Dropout(1), jt.ones((4,))
    assert layer(x).numpy().all()
    assert not layer.train()(x).numpy().any()
    assert layer.eval()(x).numpy().all()


def test_loss_layers():
    (logits,), labels, weight = normal((3, 4)), np.array([1, 3, 0]), np.arange(1.0, 5.0)
    ours = nn.CrossEntropyLoss(jt.array(weight), 3)
    theirs = torch.nn.CrossEntropyLoss(torch.tensor(weight), ignore_index=3)
    assert_close(ours(logits, labels), theirs(torch.tensor(logits), torch.tensor(labels)))
    assert ours.weight.is_stop_grad()
    assert nn.MSELoss("sum")(jt.ones((3,)), 3).item() == 12


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda: nn.Linear(3.5, 2), "in_features.*not 3.5"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), "in_channels=3 does not make 2"),
        (lambda: nn.Conv2d(3, 4, 0), "kernel_size must be at least 1"),
        (lambda: nn.GroupNorm(4, 6), "num_channels=6 does not make 4"),
        (lambda: nn.Embedding(4, 2, padding_idx=4), "padding_idx=4"),
        (lambda: nn.Dropout(1.5), "not 1.5"),
        (lambda: nn.AdaptiveAvgPool2d(0), "output_size.*not 0"),
        (lambda: nn.CrossEntropyLoss(reduction="all"), "not 'all'"),
    ],
)
def test_bad_arguments_are_refused_at_construction(layer, message):
    with pytest.raises(ValueError, match=message):
        layer()
