"""The pooled allocator, and the buffers that are cut from it."""

import itertools
import random

import numpy as np
import pytest

import jtvm as jt
from jtvm.backends.buffer import Buffer
from jtvm.backends.cpu.pool import ALIGNMENT, Pool, capacity_for
from jtvm.ir.layout import Layout
from jtvm.runtime.memory import memory_in_use
from tests.kernels import address_of, stored, whole_numbers


def test_a_capacity_is_enough_and_wastes_at_most_an_eighth():
    for nbytes in [*range(3000), *(2**n + d for n in range(12, 40) for d in (-1, 0, 1))]:
        capacity = capacity_for(nbytes)
        assert nbytes <= capacity <= max(nbytes * 9 / 8, nbytes + ALIGNMENT)
        assert capacity % ALIGNMENT == 0


def test_live_buffers_are_aligned_and_never_overlap():
    pool, rng, live = Pool(), random.Random(0), []
    for _ in range(2000):
        live.append(Buffer(pool, int(2 ** rng.uniform(0, 22)), "uint8"))
        if len(live) > 40:
            del live[rng.randrange(len(live))]
        spans = sorted((buffer.address, buffer.nbytes) for buffer in live)
        assert all(a + size <= b for (a, size), (b, _) in itertools.pairwise(spans))
        assert live[-1].address % ALIGNMENT == 0


def test_ever_growing_sizes_do_not_pile_up():
    pool = Pool()
    for n in range(60):
        largest = Buffer(pool, int(2**24 * 1.05**n), "uint8").nbytes
    assert pool.reserved_bytes < 4 * largest


@pytest.mark.usefixtures("nothing_pending")
def test_a_loop_takes_nothing_more_from_the_system_after_its_first_rounds():
    x = stored(whole_numbers(300, 400)).stop_grad()
    with jt.flag_scope(use_stat_allocator=1):
        calls = []
        for _ in range(10):
            x = (x + 1).sync()
            calls.append(jt.flags.stat_allocator_total_alloc_call)
    assert calls == [1] + [2] * 9


@pytest.mark.usefixtures("nothing_pending")
def test_memory_is_free_at_del_and_gc_returns_it():
    jt.gc()
    start, data = memory_in_use(), np.ones(1 << 20, "float32")
    x = stored(data)
    address = address_of(x)
    del x
    assert memory_in_use()["free"] == start["free"] + data.nbytes
    assert address_of(stored(data)) == address
    jt.gc()
    assert memory_in_use() == start


def test_an_exported_view_outlives_its_var():
    view = stored(np.full(1000, 7, "float32")).data[10:]
    others = [stored(np.zeros(1000, "float32")) for _ in range(20)]
    assert view.ctypes.data - 40 not in map(address_of, others)
    assert (view == 7).all()


def test_rearranging_keeps_the_values_and_the_address():
    data = np.arange(120, dtype="int16").reshape(2, 3, 4, 5)
    buffer = Buffer(Pool(), 120, "int16")
    buffer.elements()[:] = data.ravel()
    buffer.rearrange(Layout.of([(2, 60), (3, 1), (20, 3)]))
    np.testing.assert_array_equal(buffer.elements(), data.transpose(0, 2, 3, 1).ravel())
    np.testing.assert_array_equal(buffer.to_numpy((6, 20)), data.reshape(6, 20))
    view = buffer.export(data.shape)
    np.testing.assert_array_equal(view, data)
    assert (view.ctypes.data, view.flags.c_contiguous) == (buffer.address, True)


def test_a_write_through_data_reaches_the_aliases_of_a_result_in_another_layout():
    x, w = whole_numbers(2, 8, 5, 5), whole_numbers(16, 8, 1, 1)
    expected = np.einsum("nchw,kc->nkhw", x, w[:, :, 0, 0])
    y = jt.nn.conv2d(stored(x), stored(w)).sync()
    flat = y.reshape(-1).sync()
    np.testing.assert_array_equal((flat + 1).numpy(), expected.ravel() + 1)
    y.data[1, 2, 3, 4] = expected[1, 2, 3, 4] = 1000
    np.testing.assert_array_equal((flat + 1).numpy(), expected.ravel() + 1)
