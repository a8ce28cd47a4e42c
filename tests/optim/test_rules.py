"""The optimizers follow torch.optim over several steps."""

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import nn
from tests.ops.fused.oracle import assert_close, normal


def distance(parameters, targets):
    pairs = zip(parameters, targets, strict=True)
    return sum(((parameter - target) ** 2).mean() for parameter, target in pairs)


@pytest.mark.parametrize(
    ("name", "options", "dtype"),
    [
        ("SGD", {}, "float32"),
        ("SGD", {"momentum": 0.9}, "float32"),
        ("SGD", {"momentum": 0.9}, "float64"),
        ("SGD", {"momentum": 0.8, "weight_decay": 0.1, "nesterov": True}, "float32"),
        ("SGD", {"momentum": 0.8, "dampening": 0.3}, "float32"),
        ("Adam", {}, "float32"),
        ("Adam", {}, "float64"),
        ("Adam", {}, "float16"),
        ("Adam", {"eps": 0.5, "betas": (0.5, 0.9), "weight_decay": 0.1}, "float32"),
        ("AdamW", {"weight_decay": 0.3}, "float32"),
        ("AdamW", {"weight_decay": 0.3}, "float16"),
        ("RMSprop", {}, "float32"),
        ("RMSprop", {"alpha": 0.9, "weight_decay": 0.1, "momentum": 0.5, "centered": 1}, "float64"),
    ],
)
def test_two_groups_and_changing_rates(name, options, dtype):
    shapes = (3, 5), (3, 5), (7,)
    arrays = normal(*shapes, *shapes)
    parameters, targets = ([jt.array(a, dtype=dtype) for a in arrays[n : n + 3]] for n in (0, 3))
    twins, twin_targets = (
        [torch.tensor(var.numpy().astype("float64"), requires_grad=True) for var in group]
        for group in (parameters, targets)
    )
    ours, theirs = (
        getattr(package, name)([{"params": p[:2]}, {"params": p[2:], "lr": 0.01}], 0.02, **options)
        for package, p in ((jt.optim, parameters), (torch.optim, twins))
    )
    for step in range(6):
        if step >= 3:
            ours.lr = theirs.param_groups[0]["lr"] = 0.1 / step
            ours.param_groups[1]["lr"] = theirs.param_groups[1]["lr"] = 0.02 / step
        ours.step(distance(parameters, targets))
        theirs.zero_grad()
        distance(twins, twin_targets).backward()
        theirs.step()
    for parameter, twin in zip(parameters, twins, strict=True):
        assert_close(parameter, twin, dtype)


@pytest.mark.parametrize("max_grad_norm", [0, 0.3])
def test_adan_follows_its_formula(max_grad_norm):
    expected, target = normal(7, 7)
    p, lr, (b1, b2, b3) = jt.array(expected), 0.05, (0.9, 0.8, 0.95)
    optimizer = nn.Adan([p], lr, (b1, b2, b3), 0.01, 0.2, max_grad_norm)
    m = d = v = before = 0
    for n in range(1, 6):
        optimizer.step(distance([p], [jt.array(target)]))
        g = 2 * (expected - target) / 7
        g *= min(1, (max_grad_norm or np.inf) / (np.linalg.norm(g) + 1e-6))
        m, d = b1 * m + (1 - b1) * g, b2 * d + (1 - b2) * (g - before)
        v, before = b3 * v + (1 - b3) * (g + b2 * (g - before)) ** 2, g
        push = m / (1 - b1**n) + b2 * d / (1 - b2**n)
        expected = (expected - lr * push / (np.sqrt(v / (1 - b3**n)) + 0.01)) / (1 + lr * 0.2)
    assert optimizer.n_step == 5
    assert_close(p, torch.tensor(expected))


@pytest.mark.parametrize(
    "make",
    [
        lambda p: nn.Adan(p, 0.05),
        lambda p: nn.RMSprop(p, momentum=0.5, centered=True),
        lambda p: nn.AdamW(p, 0.05, weight_decay=0.3),
    ],
)
def test_a_loaded_state_goes_on_bit_for_bit(make):
    p, target = map(jt.array, normal(7, 7))
    first = make([p])
    for _ in range(2):
        first.step(distance([p], [target]))
    twin = jt.array(p.numpy())
    second = make([twin])
    second.load_state_dict(first.state_dict())
    for _ in range(2):
        first.step(distance([p], [target]))
        second.step(distance([twin], [target]))
    np.testing.assert_array_equal(twin.numpy(), p.numpy())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: nn.Adan(p, betas=(0.9, 0.99)), "three numbers"),
        (lambda p: nn.Adan(p, max_grad_norm=-1), "max_grad_norm"),
        (lambda p: nn.AdamW(p, 0.1, betas=(1, 0.5)), "AdamW: betas"),
        (lambda p: nn.RMSprop(p, alpha=2), "alpha is a number from 0 to 1"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(ValueError, match=message):
        make([jt.ones(7)])


def test_a_convolutional_network_trains_as_in_torch():
    jt.set_seed(0)
    ours, theirs = (
        layers.Sequential(
            layers.Conv2d(2, 4, 3, padding=1),
            layers.BatchNorm2d(4),
            layers.ReLU(),
            layers.MaxPool2d(2),
            layers.Flatten(),
            layers.Linear(36, 3),
        )
        for layers in (nn, torch.nn)
    )
    start = {path: torch.tensor(value) for path, value in ours.state_dict("numpy").items()}
    theirs.double().load_state_dict(start, strict=False)
    optimizer = nn.SGD(ours.parameters(), 0.05, momentum=0.9)
    reference = torch.optim.SGD(theirs.parameters(), 0.05, momentum=0.9)
    labels = np.array([0, 2, 1, 1, 0])
    for batch in normal(*[(5, 2, 6, 7)] * 4):
        loss = nn.cross_entropy_loss(ours(jt.array(batch)), jt.array(labels))
        optimizer.step(loss)
        reference.zero_grad()
        expected = torch.nn.CrossEntropyLoss()(theirs(torch.tensor(batch)), torch.tensor(labels))
        expected.backward()
        reference.step()
        assert_close(loss, expected)
    for path, var in ours.state_dict().items():
        assert_close(var, theirs.state_dict()[path])
