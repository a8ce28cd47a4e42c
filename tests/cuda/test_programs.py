"""Whole programs on a GPU: random ones against NumPy, and training against PyTorch."""

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import nn
from tests.compiler.random_graphs import check_program

pytestmark = pytest.mark.usefixtures("on_gpu")


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_and_their_gradients(seed):
    with jt.flag_scope(enable_tuner=seed % 4 != 3):
        check_program(seed, steps=8)


def small_cnn(layers):
    return layers.Sequential(
        layers.Conv2d(3, 8, 3, padding=1, bias=False),
        layers.BatchNorm2d(8),
        layers.ReLU(),
        layers.MaxPool2d(2),
        layers.Conv2d(8, 12, 3, stride=2, padding=1),
        layers.ReLU(),
        layers.Flatten(),
        layers.Linear(12 * 3 * 3, 5),
    )


@pytest.mark.parametrize("mode", ["plain", "jit", "generated"])
def test_a_cnn_trains_as_in_pytorch(mode):
    torch.manual_seed(0)
    theirs, ours = small_cnn(torch.nn), small_cnn(nn)
    weights = {k: v.numpy() for k, v in theirs.state_dict().items() if "num_batches" not in k}
    ours.load_parameters(weights)
    their_optimizer = torch.optim.SGD(theirs.parameters(), lr=0.05, momentum=0.9)
    optimizer = jt.optim.SGD(ours.parameters(), lr=0.05, momentum=0.9)

    def step(images, labels):
        loss = nn.cross_entropy_loss(ours(images), labels)
        optimizer.step(loss)
        return loss

    step, rng = jt.jit(step) if mode == "jit" else step, np.random.default_rng(0)
    for turn in range(9):
        images, labels = rng.normal(size=(6, 3, 12, 12)).astype("float32"), rng.integers(0, 5, 6)
        optimizer.lr = their_optimizer.param_groups[0]["lr"] = 0.05 / (1 + turn)
        with jt.flag_scope(enable_tuner=mode != "generated"):
            loss = step(jt.array(images), jt.array(labels)).item()
        expected = torch.nn.functional.cross_entropy(
            theirs(torch.tensor(images)), torch.tensor(labels)
        )
        their_optimizer.zero_grad()
        expected.backward()
        their_optimizer.step()
        assert loss == pytest.approx(expected.item(), rel=1e-4)
    for name in weights:
        np.testing.assert_allclose(
            ours.state_dict()[name].numpy(), theirs.state_dict()[name], atol=1e-4
        )
