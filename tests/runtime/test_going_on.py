"""Loops stay bounded, and go on after an error."""

import numpy as np
import pytest

import jtvm as jt
from jtvm import nn
from jtvm.runtime import backlog
from tests.kernels import watch


def test_state_in_new_vars_settles_on_a_few_plans():
    state, expected = jt.array([1.0, 2.0]), np.float32([1, 2])
    before = jt.number_of_lived_ops()
    for step in range(12):
        with watch() as activity:
            state, expected = state * 0.75 + 1, expected * 0.75 + 1
            assert state.sum().item() == pytest.approx(expected.sum())
        assert step < 2 or not activity.planned
        assert jt.number_of_lived_ops() - before <= 4


def test_a_loop_of_views_is_flushed(monkeypatch):
    monkeypatch.setattr(backlog, "MAX_VARS", 100)
    data = np.arange(6).reshape(2, 3)
    x, before = jt.array(data), jt.number_of_lived_ops()
    for _ in range(1001):
        x = x.transpose()
    assert jt.number_of_lived_ops() - before <= 102
    np.testing.assert_array_equal(x.numpy(), data.T)


@pytest.fixture
def training():
    model = nn.Linear(3, 4)
    optimizer = nn.SGD(model.parameters(), lr=0.1)

    def loss_for(label):
        return nn.cross_entropy_loss(model(jt.ones((1, 3))), jt.array([label]) + 0)

    return optimizer, loss_for


def test_a_fetch_that_fails_raises_once(training):
    optimizer, loss_for = training
    seen = []
    jt.fetch(jt.ones(3)[jt.array([7]) + 0], seen.append)
    with pytest.raises(IndexError, match="index 7"):
        optimizer.step(loss_for(1))
    optimizer.step(loss_for(1))
    jt.sync_all()
    assert (seen, optimizer.n_step) == ([], 2)


def test_an_error_that_was_raised_is_not_raised_by_sync_all(training):
    optimizer, loss_for = training
    bad = loss_for(9)
    with pytest.raises(IndexError, match="index 9"):
        optimizer.step(bad)
    jt.sync_all()
    with pytest.raises(IndexError, match="index 9"):
        bad.item()


def test_a_loop_that_syncs_is_never_cut_by_a_flush(monkeypatch):
    monkeypatch.setattr(backlog, "MAX_VARS", 10)
    jt.sync_all()
    x = jt.array([1.0, 2.0]).sync()
    for step in range(12):
        with watch() as activity:
            y = ((x * 3 + 1).abs() - 2).sync()
        assert y.numpy().tolist() == [2, 5]
        assert step == 0 or not activity.planned
