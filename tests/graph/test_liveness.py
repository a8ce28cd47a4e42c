import numpy as np
import pytest

import jtvm as jt
from jtvm.runtime import backlog


def source():
    return jt.array([1.0, 2.0]).stop_fuse()


@pytest.mark.parametrize(
    ("deleted", "at_once", "after_sync"),
    [
        ("", (3, 5, 2), (3, 5, 2)),
        ("a", (2, 5, 2), (2, 3, 1)),
        ("b", (2, 5, 2), (2, 5, 2)),
        ("ab", (1, 1, 0), (1, 1, 0)),
        ("c", (2, 3, 1), (2, 3, 1)),
        ("ac", (1, 3, 1), (1, 1, 0)),
        ("bc", (1, 1, 0), (1, 1, 0)),
        ("abc", (0, 0, 0), (0, 0, 0)),
    ],
)
def test_what_lives_after_deleting(counts, deleted, at_once, after_sync):
    held = {"a": source()}
    held["b"] = held["a"] + source()
    held["c"] = held["b"] + source()
    assert counts() == (3, 5, 5)
    held["c"].sync()
    assert counts() == (3, 5, 2)
    for name in deleted:
        del held[name]
    assert counts() == at_once
    jt.sync(list(held.values()))
    assert counts() == after_sync


def test_a_stopped_var_cuts_the_history(counts):
    a = source()
    b = (a * a).sync()
    c = (b * b).sync()
    assert counts() == (3, 3, 2)
    b.stop_grad()
    assert counts() == (3, 3, 0)
    assert c.tolist() == [1, 16]


def test_history_with_no_held_source_does_not_pile_up(counts):
    x = source()
    for _ in range(20):
        x = (x * x).sync()
        x = x.clone()
    assert counts() == (1, 1, 0)


def test_a_loop_that_never_syncs_stays_bounded(counts, monkeypatch):
    monkeypatch.setattr(backlog, "MAX_VARS", 50)
    x = source()
    for _ in range(1000):
        x += 1
    assert counts()[1] < 200
    assert x.tolist() == [1001, 1002]


def test_a_long_chain_is_walked_and_freed_without_recursion(counts):
    x = y = source()
    for _ in range(5000):
        y = -y
    gradient = jt.grad(y, x)
    assert counts()[2] > 10_000
    del x, y, gradient
    assert counts() == (0, 0, 0)


def test_an_error_leaves_nothing_alive(counts):
    x = source()
    with pytest.raises(ValueError, match="broadcast"):
        x + jt.zeros(3)
    with pytest.raises(IndexError):
        x[jt.arange(3)].numpy()
    with pytest.raises(TypeError):
        jt.Var("")
    assert counts()[0] == 1


def test_memory_is_freed_at_del(counts):
    with jt.flag_scope(use_stat_allocator=2):
        x = jt.array(np.zeros(1000, "float32"))
        y = (x * x).sync()
        assert jt.flags.stat_allocator_total_alloc_byte == 8000
        del x
        assert jt.flags.stat_allocator_total_free_byte == 4000
        del y
        assert jt.flags.stat_allocator_total_free_call == 2


def test_clean_frees_the_programs_own_cycles(counts):
    cycle = [source()]
    cycle.append(cycle)
    del cycle
    assert counts()[0] == 1
    jt.clean()
    assert counts() == (0, 0, 0)
