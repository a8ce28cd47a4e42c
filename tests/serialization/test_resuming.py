import random

import numpy as np
import pytest

import jtvm as jt
from jtvm import nn
from jtvm.errors import ArgumentError
from tests.serialization.states import assert_same


def draws():
    return [jt.rand(3).tolist(), np.random.randn(), random.gauss(), jt.get_seed()]  # noqa: NPY002


def test_the_generators_go_on_from_a_saved_state(tmp_path):
    jt.set_global_seed(3)
    draws()
    pending = jt.rand(5)
    jt.save(jt.get_rng_state(), tmp_path / "state")
    expected = draws()
    jt.set_global_seed(4)
    jt.set_rng_state(jt.load(tmp_path / "state"))
    assert draws() == expected
    assert pending.tolist()[:3] != expected[0]


def test_a_wrong_state_changes_no_generator():
    jt.set_global_seed(3)
    wrong = jt.get_rng_state() | {"numpy": None}
    jt.set_global_seed(4)
    before = jt.get_rng_state()
    for state in wrong, {}, None:
        with pytest.raises(ArgumentError, match="get_rng_state"):
            jt.set_rng_state(state)
    assert_same(jt.get_rng_state(), before)


def training_parts(seed, rule):
    jt.set_global_seed(seed)
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten(), nn.Linear(16, 3)
    model = nn.Sequential(*layers[0 if rule == "Adam" else -2 :]).train()
    settings = {"momentum": 0.9} if rule == "SGD" else {}
    optimizer = getattr(jt.optim, rule)(model.parameters(), lr=0.01, **settings)
    scheduler = jt.lr_scheduler.CosineAnnealingLR(optimizer, 10)
    return {"model": model, "optimizer": optimizer, "scheduler": scheduler}


def train(parts, steps, wrap):
    model, optimizer = parts["model"], parts["optimizer"]
    shape = (5, 2, 4, 4) if len(model) > 2 else (5, 16)

    @wrap
    def step():
        loss = model(jt.rand(shape)).sqr().mean()
        optimizer.step(loss)
        return loss

    losses = []
    for _ in range(steps):
        losses.append(step().item())
        parts["scheduler"].step()
    return losses, model.state_dict(to="numpy")


def eager(function):
    return function


@pytest.mark.parametrize(
    ("rule", "wrap"),
    [("Adam", eager), ("Adam", jt.jit), ("SGD", eager), ("RMSprop", eager), ("Adan", eager)],
)
def test_a_resumed_run_continues_bit_for_bit(tmp_path, rule, wrap):
    parts = training_parts(0, rule)
    train(parts, 4, wrap)
    jt.save({**parts, "random": jt.get_rng_state()}, tmp_path / "run")
    expected = train(parts, 5, wrap)

    parts, state = training_parts(1, rule), jt.load(tmp_path / "run")
    for name, part in parts.items():
        part.load_state_dict(state[name])
    jt.set_rng_state(state["random"])
    assert_same(train(parts, 5, wrap), expected)


def test_a_loader_goes_on_within_an_epoch(tmp_path):
    class Noisy(jt.dataset.Dataset):
        def __getitem__(self, index):
            return np.float32(index + random.random())

    def loader(seed):
        jt.set_global_seed(seed)
        return Noisy().set_attrs(total_len=7, batch_size=2, shuffle=True)

    first = loader(0)
    batches = iter(first)
    next(batches)
    jt.save({"loader": first, "random": jt.get_rng_state()}, tmp_path / "run")
    expected = [batch.tolist() for epoch in (batches, first) for batch in epoch]

    second, state = loader(1), jt.load(tmp_path / "run")
    second.load_state_dict(state["loader"])
    jt.set_rng_state(state["random"])
    assert [batch.tolist() for _ in range(2) for batch in second] == expected
    assert len(expected) == 3 + 4
