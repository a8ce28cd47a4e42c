"""The stand-in for the driver is strict about contexts, the order of streams, and memory."""

import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from jtvm.backends.buffer import Buffer
from jtvm.backends.cuda import driver as api
from jtvm.backends.cuda.gpu import gpu_at
from jtvm.backends.cuda.libraries import MissingError
from jtvm.errors import DeviceError, DeviceMemoryError
from tests.cuda.stand_in.raw import RawGpu

DATA = np.arange(4, dtype="int32")
DOUBLE = """extern "C" __global__ void twice(long long x) { ((int*)x)[threadIdx.x] *= 2; }"""


def refused(status):
    return pytest.raises(DeviceError, match=f"CUDA_ERROR_{status}")


def test_each_thread_needs_its_own_context(raw):
    with ThreadPoolExecutor(1) as pool, refused("INVALID_CONTEXT"):
        pool.submit(raw.allocate, 4).result()


def test_streams_and_memory_belong_to_one_device(raw):
    address = raw.upload(DATA)
    with RawGpu(1).current() as other:
        with refused("INVALID_HANDLE"):
            raw.wait()
        with refused("INVALID_VALUE"):
            other.download(address, 4)
        other.launch(other.load(DOUBLE), "twice", 1, 4, address)
        with refused("ILLEGAL_ADDRESS"):
            other.wait()
    np.testing.assert_array_equal(raw.download(address, 4), DATA)


def test_nothing_runs_until_the_host_waits(raw, stand_in):
    source, address = raw.pinned(DATA), raw.allocate(16)
    raw.cuda.cuMemcpyHtoDAsync_v2(address, source.ctypes.data, 12, raw.stream)
    source += 10
    assert (stand_in.queued, stand_in.waits) == (1, 0)
    assert raw.download(address, 4).tolist() == [10, 11, 12, -1]
    assert (stand_in.queued, stand_in.waits) == (0, 1)
    assert stand_in.calls["cuMemcpyHtoDAsync_v2"] == 1


@pytest.mark.parametrize("is_ordered", [False, True])
def test_only_an_event_orders_two_devices(raw, is_ordered):
    with RawGpu(1).current() as other:
        source = other.upload(DATA)
        written = other.event_on(other.stream)
    if is_ordered:
        raw.cuda.cuStreamWaitEvent(raw.stream, written, 0)
    address = raw.allocate(16)
    raw.cuda.cuMemcpyPeerAsync(address, raw.context, source, other.context, 16, raw.stream)
    assert raw.download(address, 4).tolist() == ([0, 1, 2, 3] if is_ordered else [-1] * 4)


def test_a_later_write_of_another_stream_overtakes_a_read(raw):
    address, copy, side = raw.upload(DATA), raw.allocate(16), raw.new_stream()
    raw.wait()
    raw.cuda.cuMemcpyDtoDAsync_v2(copy, address, 16, raw.stream)
    raw.cuda.cuMemcpyHtoDAsync_v2(address, raw.pinned(-DATA).ctypes.data, 16, side)
    raw.cuda.cuStreamWaitEvent(raw.stream, raw.event_on(side), 0)
    np.testing.assert_array_equal(raw.download(copy, 4), -DATA)


def test_an_event_is_not_ready_at_first_and_covers_only_earlier_work(raw, stand_in):
    start = raw.event_on(raw.stream)
    raw.upload(DATA)
    end = raw.event_on(raw.stream)
    raw.upload(DATA)
    milliseconds = ctypes.c_float()
    with refused("NOT_READY"):
        raw.cuda.cuEventElapsedTime_v2(ctypes.byref(milliseconds), start, end)
    assert [raw.cuda.cuEventQuery(end) for _ in range(2)] == [api.CUDA_ERROR_NOT_READY, 0]
    assert (stand_in.queued, stand_in.waits) == (1, 0)


def test_a_copy_needs_pinned_memory_and_stays_within_allocations(raw):
    address = raw.allocate(12)
    assert address % 256 == 0
    with pytest.raises(DeviceError, match="pinned host memory"):
        raw.cuda.cuMemcpyHtoDAsync_v2(address, DATA.ctypes.data, 12, raw.stream)
    with pytest.raises(DeviceError, match="not within an allocation of device 0"):
        raw.download(address, 4)


def test_the_host_cannot_read_device_memory(raw):
    address = raw.upload(DATA)
    raw.wait()
    reader, writer = os.pipe()
    with pytest.raises(OSError, match="Bad address"):
        os.write(writer, (ctypes.c_char * 4).from_address(address))
    os.close(reader)
    os.close(writer)


def test_memory_runs_out_and_freeing_waits(raw, stand_in):
    stand_in.limit_memory(stand_in.used_bytes() + 31)
    address = raw.upload(DATA)
    with pytest.raises(DeviceMemoryError):
        raw.allocate(16)
    raw.cuda.cuMemFree_v2(address)
    assert (stand_in.queued, stand_in.waits) == (0, 1)
    assert raw.allocate(31)


def test_injected_failures_pass_and_faults_stay(raw, stand_in):
    stand_in.fail("cuStreamSynchronize", 999, after=1)
    raw.wait()
    with refused("UNKNOWN"):
        raw.wait()
    raw.wait()
    stand_in.fault()
    for call in (raw.wait, raw.new_stream, raw.wait):
        with refused("ILLEGAL_ADDRESS"):
            call()


def test_a_capture_records_and_a_graph_replays(raw, stand_in):
    address, module = raw.upload(DATA), raw.load(DOUBLE)
    graph = raw.captured(lambda: raw.launch(module, "twice", 1, 4, address))
    np.testing.assert_array_equal(raw.download(address, 4), DATA)
    for _ in range(3):
        raw.cuda.cuGraphLaunch(graph, raw.stream)
    np.testing.assert_array_equal(raw.download(address, 4), 8 * DATA)
    assert stand_in.launches == [("twice", 1, 4, 0, True)] * 3
    raw.cuda.cuModuleUnload(module)
    raw.cuda.cuGraphLaunch(graph, raw.stream)
    with pytest.raises(DeviceError, match="unloaded"):
        raw.wait()


def test_what_is_illegal_ends_a_capture(raw):
    earlier, graph = raw.event_on(raw.stream), raw.captured(lambda: raw.allocate(4))
    for work, mode, status in [
        (raw.wait, 2, "STREAM_CAPTURE_UNSUPPORTED"),
        (lambda: raw.allocate(4), 0, "STREAM_CAPTURE_UNSUPPORTED"),
        (lambda: raw.cuda.cuGraphLaunch(graph, raw.stream), 2, "STREAM_CAPTURE_UNSUPPORTED"),
        (lambda: raw.cuda.cuStreamWaitEvent(raw.stream, earlier, 0), 2, "STREAM_CAPTURE_ISOLATION"),
        (lambda: raw.cuda.cuEventSynchronize(raw.event_on(raw.stream)), 2, "CAPTURED_EVENT"),
    ]:
        with refused("STREAM_CAPTURE_INVALIDATED") as ending:
            raw.captured(work, mode)
        assert status in str(ending.value.__context__)


def test_a_fault_that_nobody_waited_for_is_found(raw, stand_in):
    raw.launch(raw.load(DOUBLE), "twice", 1, 4, 0)
    (fault,) = stand_in.finish()
    assert "of twice<<<1, 4>>>" in fault


@pytest.mark.usefixtures("guarded")
def test_a_guarded_buffer_is_fresh_and_ends_at_a_guard(raw):
    pool = gpu_at(0).pool
    Buffer.of(pool, np.zeros(64, "int32"), "int32")
    buffer = Buffer(pool, 64, "int32")
    assert set(raw.download(buffer.address, 64)) == {-1}
    raw.launch(raw.load(DOUBLE), "twice", 1, 65, buffer.address)
    with refused("ILLEGAL_ADDRESS"):
        raw.wait()


def test_a_child_has_the_same_gpus(run_with_gpu):
    program = "from jtvm.backends.cuda.gpu import gpu_at; print(gpu_at(0).name)"
    assert run_with_gpu(program).stdout.strip() == gpu_at(0).name


def test_other_tests_see_no_stand_in():
    try:
        name = ctypes.create_string_buffer(64)
        api.driver().cuDeviceGetName(name, 64, 0)
    except MissingError as error:
        name.value = str(error).encode()[:63]
    assert not name.value.startswith(b"Stand-in")


@pytest.mark.usefixtures("stand_in")
def test_the_command_gives_it_to_a_process_but_not_to_a_fork():
    program = """if True:
        import os
        from jtvm.backends.cuda.driver import driver
        cuda = driver()
        if not os.fork():
            try:
                cuda.cuInit(0)
            except Exception as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    process = subprocess.run(
        [sys.executable, "-m", "tests.cuda.stand_in", "-c", program],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONPATH": ""},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "CUDA_ERROR_NOT_INITIALIZED" in process.stdout
