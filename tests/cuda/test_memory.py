"""The caching allocator, and copies to and from a GPU."""

from unittest import mock

import numpy as np
import pytest

import jtvm as jt
from jtvm.backends.buffer import Buffer
from jtvm.backends.cuda import copies, kernel_cache
from jtvm.backends.cuda.driver import CUDA_ERROR_OUT_OF_MEMORY
from jtvm.backends.cuda.gpu import gpu_at
from jtvm.backends.cuda.pool import GpuPool
from jtvm.errors import DeviceError
from jtvm.ir.layout import Layout
from tests.kernels import whole_numbers

MIB = 1 << 20


@pytest.fixture
def empty(stand_in, nothing_pending):
    """The stand-in with nothing cached, and `use_cuda=1`."""
    with jt.flag_scope(use_cuda=1):
        (jt.ones(4) + 1).numpy()
        gpu_at(0).memory.release_idle()
        stand_in.forget()
        yield stand_in


def filled(mebibytes, value=1):
    return jt.full((mebibytes * MIB // 4,), value).sync()


def test_a_loop_allocates_only_at_its_start(empty):
    for turn in range(8):
        if turn == 4:
            empty.forget()
        assert (jt.array(np.full(200_000, turn, "float32")) * 2).sum().item() == 400_000 * turn
    assert not empty.calls["cuMemAlloc_v2"] + empty.calls["cuMemHostAlloc"]


def test_the_cache_is_freed_before_memory_runs_out(empty):
    empty.limit_memory(empty.used_bytes() + 15 * MIB)
    filled(8)
    assert empty.calls["cuMemFree_v2"] == 0
    assert filled(10, 3)[-1].item() == 3
    assert empty.calls["cuMemFree_v2"] > 0


def test_running_out_of_memory_is_an_error_that_loses_nothing(empty):
    empty.limit_memory(empty.used_bytes() + 15 * MIB)
    kept, other = filled(6, 2), filled(6)
    doubled = kept * 2
    with pytest.raises(MemoryError, match=r"cuda:0 is out of memory: 6,291,456 bytes") as caught:
        doubled.sync()
    assert isinstance(caught.value, DeviceError)
    del other, caught
    assert (doubled[0].item(), kept[0].item()) == (4, 2)


def test_a_tensor_larger_than_any_gpu(on_gpu):
    with pytest.raises(MemoryError, match="out of memory"):
        jt.ones((1 << 20, 1 << 19)).sync()


def test_uploads_do_not_wait_and_take_the_data_at_once(empty):
    data, uploaded = np.zeros(100_000, "float32"), []
    for n in range(20):
        data[:] = n
        uploaded += [jt.array(data), jt.array(data[:3])]
    assert (empty.waits, empty.queued > 0) == (0, True)
    assert [set(x.numpy().tolist()) for x in uploaded] == [{n // 2} for n in range(40)]


@pytest.mark.parametrize("size", [0, 1, 300_001, 3 * 2**19 + 5])
def test_copies_in_pieces(gpu, monkeypatch, size):
    monkeypatch.setattr(copies, "LARGEST_STAGE", 512 << 10)
    monkeypatch.setattr(copies, "_MOST_STAGES", 2)
    data = np.random.default_rng(size).integers(0, 256, size, "uint8")
    pool = GpuPool(gpu_at(0))
    buffer = Buffer.of(pool, data, "uint8")
    arrival, copy = buffer.download((size,)), buffer.copy()
    del buffer
    # This takes the same block, while the others are still queued.
    other = Buffer.of(pool, ~data, "uint8")
    np.testing.assert_array_equal(arrival.result(), data)
    np.testing.assert_array_equal(copy.to_numpy((size,)), data)
    np.testing.assert_array_equal(other.to_numpy((size,)), ~data)


def test_a_copy_to_another_gpu_keeps_its_place_in_both_streams(stand_in):
    here, there = GpuPool(gpu_at(0)), GpuPool(gpu_at(1))
    data = whole_numbers(1000)
    copy = Buffer.of(here, data, "float32").copy(there)
    overwriting = Buffer.of(here, -data, "float32")
    np.testing.assert_array_equal(overwriting.to_numpy((1000,)), -data)
    np.testing.assert_array_equal(copy.to_numpy((1000,)), data)


def test_a_buffer_changes_its_layout_on_the_gpu(guarded):
    data = whole_numbers(3, 34, 35)
    buffer = Buffer.of(GpuPool(gpu_at(0)), data, "float32")
    channels_last = Layout.of([(3, 1), (34 * 35, 3)])
    transposed = Layout.of([(3, 34 * 35), (34, 1), (35, 34)])
    for layout, order in [(channels_last, (1, 2, 0)), (transposed, (0, 2, 1)), (None, (0, 1, 2))]:
        buffer.rearrange(layout)
        in_memory = np.empty(data.size, "float32")
        buffer.gpu.copier.read(buffer.address, in_memory.view("uint8"))
        np.testing.assert_array_equal(in_memory, data.transpose(order).ravel())
        np.testing.assert_array_equal(buffer.to_numpy(data.shape), data)


def test_the_cache_is_freed_when_code_finds_no_room(empty):
    filled(8)
    empty.fail("cuModuleLoadData", CUDA_ERROR_OUT_OF_MEMORY)
    with mock.patch.object(kernel_cache, "_loaded", {}):
        assert jt.arange(77).reshape(7, 11).sum(0)[10].item() == sum(range(10, 77, 11))
    assert empty.calls["cuMemFree_v2"] > 0


def test_device_mem_limit_is_an_error_that_loses_nothing(empty):
    before = jt.get_mem_info()
    assert before.total_cuda_ram == gpu_at(0).total_bytes
    with jt.flag_scope(device_mem_limit=before.total_cuda_used + 15 * MIB):
        filled(8)
        kept, other = filled(6, 2), filled(6)
        assert jt.get_mem_info().total_cuda_used >= before.total_cuda_used + 12 * MIB
        doubled = kept * 2
        with pytest.raises(MemoryError, match=r"cuda:0 .* 6,291,456 bytes .* device_mem_limit="):
            doubled.sync()
        del other
        assert doubled[0].item() == 4


def test_use_device_is_another_name_of_use_cuda(gpu):
    with jt.flag_scope(use_device=1):
        assert (jt.flags.use_cuda, (jt.ones(4) + 1).sync().device) == (1, "cuda:0")
    assert (jt.flags.use_cuda, jt.flags.use_device) == (0, 0)
