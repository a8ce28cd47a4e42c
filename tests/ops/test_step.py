import pytest

import jtvm as jt
from tests.ops.checks import assert_same


def descend(weight, data):
    prediction = weight * data
    loss = prediction.sqr().sum()
    with jt.step_scope():
        updates = [(weight, weight - 0.25 * jt.grad(loss, weight, retain_graph=False))]
    jt.sync_step(updates, [loss])
    return prediction, loss


def test_a_step_rebinds_and_keeps_names_and_marks():
    weight, count = jt.array([4.0, 8.0]).name("weight"), jt.zeros(1).stop_grad()
    jt.sync_step([(weight, weight * 2), (count, count + 1)])
    assert (weight.name(), weight.requires_grad, count.requires_grad) == ("weight", True, False)
    assert_same(weight, [8, 16])
    assert_same(count, [1])
    assert_same(jt.grad(weight * 3, weight), [3, 3])


def test_all_updates_read_the_old_values():
    a, b = jt.array([1.0, 2.0]), jt.array([3.0, 4.0])
    jt.sync_step([(a, b), (b, a)])
    assert (a.tolist(), b.tolist()) == ([3, 4], [1, 2])


def test_a_prediction_keeps_its_value_and_the_counts_stay_constant():
    weight, data = jt.array([4.0, 8.0]), jt.ones(2).stop_grad().sync()
    counts = []
    for step in range(5):
        prediction, loss = descend(weight, data)
        assert_same(prediction, [4 / 2**step, 8 / 2**step])
        assert loss.item() == 80 / 4**step
        counts.append(jt.liveness_info())
        jt.graph_check()
    assert counts[1:] == counts[1:2] * 4


def test_a_step_updates_in_place():
    weight, data = jt.array([4.0, 8.0]), jt.ones(2).stop_grad().sync()
    address = weight.data.ctypes.data
    for _ in range(3):
        descend(weight, data)
        assert weight.data.ctypes.data == address


def test_a_failed_step_changes_nothing():
    weight = jt.array([4.0, 8.0]).name("weight")
    with pytest.raises(IndexError):
        jt.sync_step([(weight, weight + weight[jt.arange(2) + 1])])
    assert_same(weight, [4, 8])
    assert_same(jt.grad(weight * weight, weight), [8, 16])
    jt.graph_check()


@pytest.mark.cpu_only
def test_a_step_runs_the_fetches_before_it():
    weight, seen = jt.array([4.0, 8.0]), []
    jt.fetch(weight + 1, lambda values: seen.append(values.tolist()))
    jt.sync_step([(weight, weight * 2)])
    assert seen == [[5, 9]]


def test_nothing_runs_inside_the_scope():
    x = jt.array([1.0, 2.0])
    with jt.flag_scope(lazy_execution=0), jt.step_scope():
        y = x + 1
        assert ":s0:" in y.debug_msg()
    assert y.is_stop_grad()
    assert (x + 1).requires_grad
