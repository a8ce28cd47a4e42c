"""The plan cache, loops that never sync, errors at run time, and threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jtvm as jt
from jtvm.backends.cpu import pool
from jtvm.runtime import backlog
from jtvm.runtime.memory import memory_in_use
from tests.kernels import bytes_allocated_by, run, stored, watch, whole_numbers

pytestmark = pytest.mark.usefixtures("nothing_pending")


def test_scalars_indices_and_slice_starts_are_arguments_of_one_plan():
    data = whole_numbers(40, 9)
    x = stored(data)
    for n in range(6):
        y = x[n : n + 5] * (n - 2.0) + x[n - 3] - n
        assert n == 0 or not run(y).planned
        np.testing.assert_array_equal(y.numpy(), data[n : n + 5] * (n - 2) + data[n - 3] - n)


def test_graphs_that_differ_only_in_their_wiring_have_their_own_plans():
    a, b = whole_numbers(6, 6), whole_numbers(6, 6, seed=1)
    x, y, laid_out = stored(a), stored(b), stored(b.T.copy()).t().sync()
    formulas = [
        lambda a, b: (a - b) * a,
        lambda a, b: (a - b) * b,
        lambda a, b: (a - a) * a,
        lambda a, b: (a - b).sum(0),
        lambda a, b: (a - b).sum(1),
    ]
    for formula in formulas:
        for second in (y, laid_out):
            np.testing.assert_array_equal(formula(x, second).numpy(), formula(a, b))


def test_a_loop_that_never_syncs_keeps_a_bounded_graph():
    total, one, most = jt.array([0]), jt.array([1]), 0
    start = jt.number_of_lived_ops()
    for step in range(2 * backlog.MAX_VARS + 500):
        total = total + one
        if step % 4000 == 3999:
            most = max(most, jt.number_of_lived_ops() - start)
    assert most <= backlog.MAX_VARS + 1
    assert total.item() == 2 * backlog.MAX_VARS + 500


def test_a_loop_that_never_syncs_keeps_bounded_memory(monkeypatch):
    monkeypatch.setattr(backlog, "MAX_BYTES", 8 << 20)
    batch, total = np.ones(1 << 18, "float32"), jt.zeros(1 << 18)
    jt.gc()
    start = memory_in_use()["pool"]
    with jt.no_grad():
        for _ in range(100):
            total = total + jt.array(batch)
    assert memory_in_use()["pool"] - start < 24 << 20
    assert (total.numpy() == 100).all()


def test_running_by_itself_never_cuts_a_contraction_apart(monkeypatch):
    data = whole_numbers(48, 48)
    x, results = stored(data), []

    def multiply():
        for _ in range(12):
            product = x.broadcast([48] * 3, [2]) * x.broadcast([48] * 3, [0])
            results.append(product.sum(1))

    monkeypatch.setattr(backlog, "MAX_VARS", 6)
    with watch() as activity:
        assert bytes_allocated_by(multiply) <= 12 * x.nbytes
    assert activity.runs > 3
    np.testing.assert_array_equal([y.numpy() for y in results], [data @ data] * 12)


@pytest.mark.parametrize("index", [5, -6, 2**31 - 2, -(2**31)])
def test_a_bad_index_spoils_only_the_var_that_has_it(index):
    x = stored(np.arange(5, dtype="float32"))
    earlier = x * 2
    bad = x[jt.array([0, index]) + 0]
    later = x + 1
    assert later.tolist() == [1, 2, 3, 4, 5]
    for _ in range(2):
        with pytest.raises(IndexError, match=str(index)):
            bad.numpy()
    assert (earlier.tolist(), x.tolist()) == ([0, 2, 4, 6, 8], [0, 1, 2, 3, 4])
    jt.graph_check()


def test_a_result_too_large_for_memory_is_an_error_to_go_on_from():
    x = stored(np.arange(5, dtype="float32"))
    with pytest.raises(MemoryError, match=r"5,629,499,534,213,120 bytes are needed") as caught:
        (x.broadcast([2**24, 2**24, 5]) + 1).sync()
    assert str(caught.value).endswith(f"at {__file__}:{caught.tb.tb_lineno}")
    assert (x + 1).tolist() == [1, 2, 3, 4, 5]


def test_memory_that_the_system_would_promise_but_does_not_have_is_refused(monkeypatch):
    jt.gc()
    room = jt.get_mem_info().total_cpu_used + (100 << 20)
    monkeypatch.setattr(pool, "machine_bytes", lambda: room)
    first = jt.ones(16 << 20).sync()
    with pytest.raises(MemoryError, match=f"67,108,864 bytes .* of its {room:,} are taken"):
        (first + 1).sync()


def test_python_threads_share_plans_but_not_results():
    shared = whole_numbers(64, 96)
    weight = stored(shared).stop_grad()

    def work(seed):
        for step in range(20):
            data = whole_numbers(150, 64, seed=seed * 100 + step)
            with jt.flag_scope(no_grad=seed % 2):
                x = stored(data)
                y = ((x @ weight) * float(step)).sum(1)
            assert y.is_stop_grad() == seed % 2
            np.testing.assert_array_equal(y.numpy(), (data @ shared).sum(1) * step)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    jt.graph_check()
