"""`x[i] = v` writes into the buffer of `x`, exactly if nothing else can see the old value."""

import numpy as np
import pytest

import jtvm as jt
from tests.kernels import address_of, run, watch, whole_numbers

pytestmark = pytest.mark.usefixtures("nothing_pending")
DATA = whole_numbers(6, 8)


def with_row(row, value, data=DATA):
    changed = data.copy()
    changed[row] = value
    return changed


def test_assignments_copy_nothing():
    x = jt.array(DATA).sync()
    address = address_of(x)
    x[1], x[4] = 7, 9
    activity = run(x)
    assert all(schedule.kernel.is_scatter for schedule in activity.schedules)
    assert address_of(x) == address
    np.testing.assert_array_equal(x.numpy(), with_row(4, 9, with_row(1, 7)))


@pytest.mark.parametrize(
    "keep",
    [
        jt.Var.clone,
        jt.Var.detach,
        lambda x: x.reshape(-1),
        lambda x: x.reshape(-1).sync(),
        lambda x: x.transpose(),
        lambda x: x.data,
        np.from_dlpack,
    ],
)
def test_the_old_value_stays_for_whoever_has_it(keep):
    for is_kept in (False, True, False):
        x = jt.array(DATA).sync()
        address, old = address_of(x), keep(x) if is_kept else None
        x[1] = 7
        run(x)
        np.testing.assert_array_equal(x.numpy(), with_row(1, 7))
        assert (address_of(x) != address) == is_kept
        if is_kept:
            np.testing.assert_array_equal(np.asarray(old), np.asarray(keep(jt.array(DATA))))


def test_shared_memory_is_not_written():
    array = jt.array(DATA).data
    x = jt.from_dlpack(array, copy=False)
    x[1] = 7
    np.testing.assert_array_equal(x.numpy(), with_row(1, 7))
    np.testing.assert_array_equal(array, DATA)


def test_the_same_plan_reads_the_old_value_before_and_after():
    x = jt.array(DATA).sync()
    old = x.clone()
    x[1] = 7
    before, change = old.sum(0), (x - old).sum(0)
    del old
    run(x, before, change)
    np.testing.assert_array_equal(before.numpy(), DATA.sum(0))
    np.testing.assert_array_equal(change.numpy(), 7 - DATA[1])


def test_rows_may_move_within_a_var():
    x = jt.array(DATA).sync()
    x[1:] = x[:-1]
    np.testing.assert_array_equal(x.numpy(), with_row(slice(1, None), DATA[:-1]))


def test_an_expression_that_stays_pending_keeps_the_old_value():
    x = jt.array(DATA).sync()
    doubled = x * 2
    x[1] = doubled.sum(0)
    run(x)
    np.testing.assert_array_equal(doubled.numpy(), DATA * 2)


def test_a_gradient_reads_the_old_value():
    x, weight = jt.array(DATA).sync(), jt.array(DATA + 1).sync()
    loss = (x * weight).sum()
    x[1] = 7
    run(x, loss)
    np.testing.assert_array_equal(jt.grad(loss, weight).numpy(), DATA)


def test_a_failed_check_comes_before_the_write():
    x = jt.array(DATA).sync()
    x.scatter_(0, jt.array([[1] * 8]), jt.ones((1, 8)), reduce="add")
    with pytest.raises(IndexError):
        jt.array(DATA)[x[1].int32() + 100].sync()
    np.testing.assert_array_equal(x.numpy(), with_row(1, DATA[1] + 1))


def test_a_replay_assigns_at_an_index_var_and_checks_it():
    x, expected = jt.array(DATA).sync(), DATA
    address = address_of(x)

    @jt.jit
    def write(row):
        x[row] = row * 10

    for row in range(5):
        with watch() as activity:
            write(jt.array([row]))
        expected = with_row(row, row * 10, expected)
    assert not activity.plans
    assert address_of(x) == address
    with pytest.raises(IndexError):
        write(jt.array([6]))
    old = x.clone()
    write(jt.array([5]))
    np.testing.assert_array_equal(old.numpy(), expected)
    np.testing.assert_array_equal(x.numpy(), with_row(5, 50, expected))


def test_a_replay_spares_the_clone_of_an_argument_that_it_reshapes():
    @jt.jit
    def write(x):
        x[1] = 7
        x.assign(x.reshape(-1))

    for _ in range(3):
        write(jt.array(DATA))
    x = jt.array(DATA)
    old = x.clone()
    write(x)
    np.testing.assert_array_equal(old.numpy(), DATA)
    np.testing.assert_array_equal(x.numpy(), with_row(1, 7).reshape(-1))
