import numpy as np
import pytest

import jtvm as jt


def is_stored(var):
    return ":s1:" in var.debug_msg()


def test_operators_are_lazy_unless_a_flag_says_otherwise():
    x = jt.array([1.0, 2.0])
    assert not is_stored(x + 1)
    with jt.flag_scope(lazy_execution=0):
        assert is_stored(x + 1)
        x *= 2
        assert is_stored(x)
        assert not is_stored(x.broadcast([1000, 2]))


def test_a_sync_also_computes_earlier_vars_that_nothing_consumes():
    x = jt.array([1.0, 2.0])
    earlier, view, first, second, later = x + 1, x.broadcast([3, 2]), x + 2, x + 3, x + 4
    assert first.sync(False, False) is first
    assert not is_stored(earlier)
    jt.sync([second])
    assert [is_stored(var) for var in (earlier, view, later)] == [True, False, False]
    jt.sync_all()
    assert is_stored(later)


def test_fetch_sync_returns_arrays():
    x = jt.array([1.0, 2.0])
    arrays = jt.fetch_sync([x + 1, x.sum()])
    assert [array.tolist() for array in arrays] == [[2, 3], [3]]
    assert isinstance(x.fetch_sync(), np.ndarray)


def test_fetch_calls_back_in_order_with_the_values_of_its_time():
    x, seen = jt.array([1.0, 2.0]), []
    for step in range(3):
        x += 1
        jt.fetch(step, x, lambda step, values: seen.append((step, values.tolist())))
    x.sum().fetch(lambda total: seen.append(total.item()))
    assert seen == []
    jt.sync_all()
    assert seen == [(0, [2, 3]), (1, [3, 4]), (2, [4, 5]), 9]


def test_sync_all_runs_what_a_callback_fetches():
    seen = []
    jt.fetch(jt.ones(1) * 2, lambda x: jt.fetch(jt.array(x) * 3, lambda y: seen.append(y.item())))
    jt.sync_all()
    assert seen == [6]


def test_a_fetch_that_fails_holds_up_no_earlier_one(nothing_pending):
    seen, x = [], jt.ones(2)
    jt.fetch(x.sum(), lambda total: seen.append(total.item()))
    jt.fetch(x[x.int32() * 7], seen.append)
    with pytest.raises(IndexError):
        jt.sync_all()
    assert seen == [2]


def test_fetch_needs_a_callback():
    with pytest.raises(TypeError, match="callback"):
        jt.fetch(jt.zeros(1))
