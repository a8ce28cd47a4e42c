import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import nn
from jtvm.amp import GradScaler
from tests.ops.fused.oracle import assert_close, normal

GAINS = [1, 1, 1, np.inf, 1, np.nan, 1, 1]


@pytest.mark.parametrize("clips", [False, True])
def test_steps_are_skipped_and_the_scale_moves_as_in_torch(clips):
    (start,) = normal(7)
    p, twin = jt.array(start), torch.tensor(start, requires_grad=True)
    ours, theirs = nn.Adam([p], 0.1), torch.optim.Adam([twin], 0.1)
    scaler = GradScaler(1024, growth_interval=2)
    reference = torch.amp.GradScaler("cpu", 1024, growth_interval=2)
    for gain in GAINS:
        loss = (p * p).sum() * gain
        theirs.zero_grad()
        reference.scale((twin * twin).sum() * gain).backward()
        if clips:
            ours.backward(scaler.scale(loss))
            scaler.unscale_(ours)
            ours.clip_grad_norm(1)
            reference.unscale_(theirs)
            torch.nn.utils.clip_grad_norm_([twin], 1)
        scaler.step(ours, None if clips else loss)
        scaler.update()
        reference.step(theirs)
        reference.update()
        assert_close(p, twin)
        assert scaler.state_dict() == reference.state_dict()
    assert_close(p.opt_grad(ours), twin.grad)
    loaded = GradScaler()
    loaded.load_state_dict(reference.state_dict())
    assert loaded.get_scale() == reference.get_scale()


@pytest.mark.parametrize(("enabled", "expected"), [(True, -1), (False, 0)])
def test_the_scale_saves_a_gradient_that_float16_loses(enabled, expected):
    p, scaler = jt.zeros(7), GradScaler(enabled=enabled)
    optimizer = nn.SGD([p], 2.0**30)
    scaler.step(optimizer, p.float16().float32().sum() * 2.0**-30)
    scaler.update()
    assert (p.numpy() == expected).all()
    assert scaler.is_enabled() == enabled


@pytest.mark.cpu_only
def test_an_overflow_on_one_device_stops_the_other():
    near, far = jt.ones(7, device="cpu:0"), jt.ones(7, device="cpu:1")
    optimizer, scaler = nn.Adam([near, far], 0.25), GradScaler(4)
    for gain, expected in (np.inf, 1), (1, 0.75):
        scaler.step(optimizer, near.sum() + (far * gain).sum().to(near.device))
        scaler.update()
        np.testing.assert_allclose([near.numpy(), far.numpy()], expected)
    assert (scaler.get_scale(), far.device) == (2, "cpu:1")


def test_calls_out_of_order():
    p, scaler = jt.ones(7), GradScaler()
    optimizer = nn.SGD([p], 0.1)
    with pytest.raises(RuntimeError, match="comes after step"):
        scaler.update()
    optimizer.backward(scaler.scale(p.sum()))
    scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="unscaled already"):
        scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="no further loss"):
        scaler.step(optimizer, p.sum())
    scaler.step(optimizer)
    with pytest.raises(RuntimeError, match="between two steps"):
        scaler.step(optimizer, p.sum())
    np.testing.assert_allclose(p.numpy(), 0.9)
    with pytest.raises(ValueError, match="backoff_factor"):
        GradScaler(backoff_factor=2)


def test_a_step_that_cannot_be_skipped_is_refused():
    class Own(nn.Optimizer):
        def step(self, loss=None):
            self.pre_step(loss)

    p = jt.ones(7)
    with pytest.raises(RuntimeError, match="a step of its own"):
        GradScaler().step(Own([p], 0.1), p.sum())
