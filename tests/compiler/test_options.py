"""`compile_options` reach the kernels of a scope or of a Var, and a wrong one loses nothing."""

import numpy as np
import pytest

import jtvm as jt
from jtvm.errors import ArgumentError
from tests.kernels import run, stored, watch, whole_numbers

pytestmark = pytest.mark.usefixtures("nothing_pending")

X, W = whole_numbers(12, 20), whole_numbers(20, 20)


def values_of(knob, schedules):
    return [dict(s.config)[knob] for s in schedules if knob in dict(s.config)]


def test_a_var_sets_the_knobs_of_its_own_kernel_alone():
    first = stored(X) @ stored(W)
    second = first @ stored(W)
    second.compile_options = {"tile_rows": 1}
    others, own = values_of("tile_rows", run(second).schedules)
    assert others > 1 == own
    np.testing.assert_array_equal(second.numpy(), X @ W @ W)


def test_the_options_of_a_var_outlast_a_mark_on_its_alias():
    y = stored(X).abs()
    y.compile_options = {"lanes": 2}
    assert values_of("lanes", run(y.reshape(-1).stop_fuse()).schedules) == [2]


def test_a_scope_reaches_the_kernels_that_no_var_stands_for():
    x, w = stored(X), stored(W)
    before = x @ w
    with jt.flag_scope(compile_options={"tile_rows": 1}):
        gradient = jt.grad(before @ w @ w * x, x)
    older, *inside = values_of("tile_rows", run(gradient).schedules)
    assert older > 1
    assert inside == [1] * 5
    np.testing.assert_array_equal(gradient.numpy(), X @ W @ W @ W + X @ W.T @ W.T @ W.T)


def test_a_scope_reaches_an_optimizers_updates():
    w = stored(W)
    optimizer = jt.optim.SGD([w], lr=0.25)
    optimizer.backward((w * w).sum())
    with watch() as activity, jt.flag_scope(compile_options={"lanes": 2}):
        optimizer.step()
    assert set(values_of("lanes", activity.schedules)) == {2}
    np.testing.assert_array_equal(w.numpy(), W / 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lanes": 2.0}, "takes a dict of integers"),
        ({"lanes": "4"}, "takes a dict of integers"),
        (["lanes"], "takes a dict of integers"),
        (None, "takes a dict of integers"),
        ({"split7": -4}, "split7=-4 is impossible; it takes 1 to"),
        ({"order2": 3}, "order2=3 is impossible; it takes 0 to 2"),
        ({"relay0": 2}, "relay0=2 is impossible; it takes 0 to 1"),
    ],
)
def test_what_no_kernel_takes_is_refused_at_once(options, message):
    y = stored(X).abs()
    y.compile_options = {"lanes": 2}
    with pytest.raises(ArgumentError, match=message):
        y.compile_options = options
    with pytest.raises(ArgumentError, match=message):
        jt.flag_scope(compile_options=options)
    with pytest.raises(ArgumentError, match=message):
        jt.flags.compile_options = options
    assert (y.compile_options, jt.flags.compile_options) == ({"lanes": 2}, {})


@pytest.mark.parametrize("value", [-1, 0, 100, 2**70])
def test_a_var_with_an_impossible_value_can_be_mended(value):
    with jt.flag_scope(compile_options={"tile_rows": value}):
        y = (stored(X) @ stored(W) @ stored(W)).abs()
    np.testing.assert_array_equal(stored(X).abs().numpy(), abs(X))
    with pytest.raises(ArgumentError, match=f"tile_rows={value} is impossible"):
        y.sync()
    y.compile_options = {}
    np.testing.assert_array_equal(y.numpy(), abs(X @ W @ W))


def test_a_step_with_an_impossible_value_changes_nothing():
    w = stored(W)
    optimizer = jt.optim.SGD([w], lr=0.25)
    with jt.flag_scope(compile_options={"lanes": 3}), pytest.raises(ArgumentError, match="lanes=3"):
        optimizer.step((w * w).sum())
    np.testing.assert_array_equal(w.numpy(), W)
    optimizer.step((w * w).sum())
    np.testing.assert_array_equal(w.numpy(), W / 2)
