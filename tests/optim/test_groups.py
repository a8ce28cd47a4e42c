"""A group shows the settings in force, as PyTorch's does, and follows its optimizer's."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import torch

import jtvm as jt


def two_groups():
    return jt.optim.SGD([{"params": [jt.ones(2)]}, {"params": [jt.ones(2)], "lr": 0.25}], 0.5)


def rates(optimizer):
    return [group["lr"] for group in optimizer.param_groups]


def test_a_group_follows_the_optimizer_until_it_is_assigned():
    optimizer = two_groups()
    optimizer.lr = 2
    assert rates(optimizer) == [2, 0.25]
    optimizer.param_groups[0]["lr"] *= 2
    optimizer.lr = 1
    assert rates(optimizer) == [4, 0.25]
    assert optimizer.param_groups[0]["momentum"] == 0
    for name in ("betas", "_numbers", 0):
        with pytest.raises(KeyError):
            optimizer.param_groups[0][name]


@pytest.mark.parametrize("wrap", [lambda step: step, jt.jit])
def test_decay_by_hand_matches_pytorch(wrap):
    p, q = jt.array([1.0, 2.0]), torch.tensor([1.0, 2.0], requires_grad=True)
    ours, theirs = jt.optim.SGD([p], 0.1), torch.optim.SGD([q], 0.1)
    step = wrap(lambda: ours.step((p * p).sum()))
    for number in range(12):
        step()
        theirs.zero_grad()
        (q * q).sum().backward()
        theirs.step()
        for group in [*ours.param_groups, *theirs.param_groups] if number > 4 else ():
            group["lr"] *= 0.5
    np.testing.assert_allclose(p.numpy(), q.detach().numpy(), 1e-5)


def test_jit_notices_the_rate_behind_a_group():
    optimizer = two_groups()
    group, x = optimizer.param_groups[0], jt.ones(2)
    scaled = jt.jit(lambda x: x * group["lr"])
    for rate in [1] * 4 + [2] * 4:
        optimizer.lr = rate
        assert scaled(x).tolist() == [rate, rate]


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_the_groups_of_a_copy_follow_the_copy(copied):
    first = two_groups()
    second = copied(first)
    first.lr, second.lr = 1, 2
    assert (rates(first), rates(second)) == ([1, 0.25], [2, 0.25])


def test_a_saved_group_has_only_its_own_settings(tmp_path):
    first, second = two_groups(), two_groups()
    saved = first.state_dict()["defaults"]["param_groups"]
    assert [(type(group), "lr" in group) for group in saved] == [(dict, False), (dict, True)]
    jt.save(first, tmp_path / "state.safetensors")
    second.param_groups[0]["lr"] = 3
    second.load_state_dict(jt.load(tmp_path / "state.safetensors"))
    second.lr = 2
    assert rates(second) == [2, 0.25]


def test_an_optimizer_is_freed_without_the_collector():
    gc.disable()
    try:
        reference = weakref.ref(two_groups())
        assert reference() is None
    finally:
        gc.enable()


def test_a_group_keeps_the_last_settings_of_an_optimizer_that_is_gone():
    optimizer = two_groups()
    groups, optimizer.lr = optimizer.param_groups, 2
    del optimizer
    assert [(group["lr"], group["momentum"]) for group in groups] == [(2, 0), (0.25, 0)]
