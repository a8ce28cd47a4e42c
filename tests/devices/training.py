"""A small model with every kind of state, for tests on any device."""

import numpy as np

import jtvm as jt
from jtvm import nn

_generator = np.random.default_rng(0)
INPUTS, LABELS = _generator.normal(size=(8, 6)).astype("float32"), _generator.integers(0, 3, 8)


def new_model():
    jt.set_seed(1)
    layers = [nn.Linear(6, 6, bias=False), nn.BatchNorm(6), nn.ReLU(), nn.Dropout(0.25)]
    layers += [nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 3)]
    return nn.Sequential(layers).train()


def stepper(model, optimizer):
    def step(x):
        loss = nn.cross_entropy_loss(model(x) * 2, LABELS)
        optimizer.step(loss)
        return loss

    return step


def losses(step, optimizer, numbers, device=None):
    found = []
    for n in numbers:
        optimizer.lr = 0.05 / (1 + n)
        found.append(step(jt.array(INPUTS, device=device)))
    return [loss.item() for loss in found]


def reference(steps):
    """The losses and the state after so many steps on the default device."""
    model = new_model()
    optimizer = nn.Adam(model.parameters(), 0.05)
    return losses(stepper(model, optimizer), optimizer, range(steps)), model.state_dict("numpy")


def counting(function):
    """Also gives a list that has an item for each real call. `jit` does not see that grow."""
    calls = []
    note = iter(lambda: calls.append(None), 0)

    def counted(*arguments):
        next(note)
        return function(*arguments)

    return counted, calls
