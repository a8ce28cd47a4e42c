"""Accumulation, clipping, warm-up, loss scaling and checkpoints are replayed."""

import itertools

import numpy as np
import pytest

import jtvm as jt
from jtvm import nn

pytestmark = pytest.mark.usefixtures("nothing_pending")

STEPS = 12
# An iterator's state is hidden from `jit`, so it can count the calls that are not replayed.
_ticks = itertools.count()


def in_one_call(wrap, loss_of, optimizer, scaler):
    @wrap
    def step(first, second):
        next(_ticks)
        for x in first, second:
            optimizer.backward(scaler.scale(loss_of(x) / 2))
        scaler.unscale_(optimizer)
        norm = optimizer.clip_grad_norm(0.1)
        scaler.step(optimizer)
        scaler.update()
        return norm

    return step


def in_three_calls(wrap, loss_of, optimizer, scaler):
    @wrap
    def gather(x):
        next(_ticks)
        optimizer.backward(scaler.scale(loss_of(x) / 2))

    @wrap
    def apply():
        next(_ticks)
        scaler.unscale_(optimizer)
        norm = optimizer.clip_grad_norm(0.1)
        scaler.step(optimizer)
        scaler.update()
        return norm

    def step(first, second):
        gather(first)
        gather(second)
        return apply()

    return step


def with_a_checkpoint(wrap, loss_of, optimizer, scaler):
    @wrap
    def step(first, second):
        next(_ticks)
        loss = jt.checkpoint(lambda x: loss_of(nn.dropout(x, 0.5, is_train=True)), first)
        scaler.step(optimizer, loss)
        scaler.update()
        return loss

    return step


def train(program, rule, wrap):
    """What each step gave, and how many functions ran plainly in the last four."""
    jt.set_seed(0)
    model = nn.Linear(4, 4, bias=False)
    optimizer = rule(model.parameters(), 0.05, weight_decay=0.1)
    scaler = jt.amp.GradScaler(256, growth_interval=3)
    warm_up = jt.lr_scheduler.LinearLR(optimizer, 0, total_iters=STEPS)

    def loss_of(x):
        with jt.autocast():
            return nn.mse_loss(model(x), x)

    step, history = program(wrap, loss_of, optimizer, scaler), []
    for n, pair in enumerate(np.random.default_rng(0).normal(size=(STEPS, 2, 4, 4))):
        if n == STEPS - 4:
            first = next(_ticks)
        result = step(*map(jt.array, pair * (1e4 if n == STEPS - 3 else 1)))
        warm_up.step()
        history.append([result.item(), scaler.get_scale(), *model.weight.numpy().flat])
    assert optimizer.n_step == STEPS
    return np.array(history), next(_ticks) - first - 1


@pytest.mark.parametrize(
    ("program", "rule"),
    [(in_one_call, nn.AdamW), (in_three_calls, nn.RMSprop), (with_a_checkpoint, nn.Adan)],
)
def test_a_replay_equals_the_plain_run(program, rule):
    expected, _ = train(program, rule, lambda function: function)
    history, plain_calls = train(program, rule, jt.jit)
    assert plain_calls == 0
    np.testing.assert_array_equal(history, expected)
    before, overflowed, after = history[-4:-1]
    assert overflowed[1] == before[1] / 2
    assert (overflowed[2:] == before[2:]).all()
    assert (after[2:] != before[2:]).all()


def test_mixed_precision_is_a_condition():
    square, x = jt.jit(lambda x: x @ x), jt.ones((4, 4))
    assert [square(x).dtype for _ in range(4)] == ["float32"] * 4
    with jt.autocast():
        assert square(x).dtype == "float16"


def test_the_warning_names_a_scheduler_inside_an_accumulating_step():
    weight = jt.ones(2)
    optimizer = jt.optim.SGD([weight], 0.1)
    scheduler = jt.lr_scheduler.ExponentialLR(optimizer, 0.9)

    @jt.jit
    def step(is_last):
        optimizer.backward((weight * weight).sum())
        if is_last:
            optimizer.step()
            scheduler.step()

    with jt.log_capture_scope(log_silent=1) as logs:
        for number in range(30):
            step(number % 2 == 1)
    (warning,) = [log["msg"] for log in logs if "not replayed" in log["msg"]]
    assert "call the scheduler's step() outside jit" in warning
