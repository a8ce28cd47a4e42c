"""Launches on a stream, CUDA graphs, and what the driver's errors become."""

import signal
from unittest import mock

import numpy as np
import pytest

import jtvm as jt
from jtvm import nn
from jtvm.backends.cuda import launch
from jtvm.backends.cuda.gpu import gpu_at
from jtvm.errors import DeviceError
from jtvm.runtime import executor
from jtvm.testing import find_log_with_re
from tests.kernels import whole_numbers

INVALID_VALUE = 1
DATA = whole_numbers(8, 16)


@pytest.fixture(autouse=True)
def _new_plans(gpu, nothing_pending):
    with (
        jt.flag_scope(use_cuda=1),
        mock.patch.multiple(executor, _by_request={}, _by_references={}),
    ):
        yield


def formula(x, scale):
    return ((x * scale - x.sum(0)).sum(1) * x[:, 0]).max()


def test_a_sync_only_queues(stand_in):
    x = jt.array(DATA)
    formula(x, 2.0).item()
    stand_in.forget()
    results = [formula(x, 3.0 + n).sync() for n in range(2)]
    assert (stand_in.waits, stand_in.queued > 0) == (0, True)
    assert [result.item() for result in results] == [formula(DATA, 3), formula(DATA, 4)]


def test_a_graph_runs_on_other_buffers_and_scalars():
    kept = []
    with jt.log_capture_scope(log_v=10, log_silent=1) as logs:
        for n in range(7):
            kept.append(jt.array(DATA + n))
            assert formula(kept[-1], n + 0.5).item() == formula(DATA + n, n + 0.5)
    ((captured, launches),) = find_log_with_re(logs, r"Captured (\d+) of (\d+) launches in 1 CUDA")
    assert int(captured) == int(launches) > 1


def test_graphs_can_be_turned_off(stand_in):
    with jt.flag_scope(cuda_graphs=0):
        assert [formula(jt.array(DATA), 2.0).item() for _ in range(5)] == [formula(DATA, 2)] * 5
    assert not stand_in.calls["cuGraphLaunch"]


def trainer():
    jt.set_seed(0)
    model = nn.Sequential(nn.Linear(16, 12), nn.ReLU(), nn.Dropout(0.25), nn.Linear(12, 8))
    optimizer = jt.optim.Adam(model.parameters(), lr=0.01)

    def step(x):
        loss = (model(x) ** 2).mean()
        optimizer.step(loss)
        return loss

    return step


def test_a_replay_is_a_graph_that_leaves_out_only_the_calls_that_read_the_batch(stand_in):
    with jt.flag_scope(use_cuda=0):
        step = trainer()
        expected = [step(jt.array(DATA + n)).item() for n in range(12)]
    step, batches = jt.jit(trainer()), [jt.array(DATA + n) for n in range(12)]
    losses = [step(batch) for batch in batches[:-2]]
    stand_in.forget()
    losses += [step(batch) for batch in batches[-2:]]
    # The first layer's product, and that for its weight's gradient.
    assert (len(stand_in.gemms), stand_in.calls["cuStreamBeginCapture_v2"]) == (2 * 2, 0)
    assert 2 <= stand_in.calls["cuGraphLaunch"] <= 2 * 3
    assert stand_in.waits == 0
    np.testing.assert_allclose([loss.item() for loss in losses], expected, rtol=1e-4)


def test_a_graph_follows_the_arena_when_that_moves():
    weight = jt.array(whole_numbers(16, 16))
    expected = np.maximum(DATA @ whole_numbers(16, 16), 0) @ whole_numbers(16, 16)
    x, others = jt.array(DATA), []
    for turn in range(8):
        if turn == 5:
            gpu_at(0).memory.release_idle()
            others.append(jt.zeros(1 << 18).sync())
        assert (nn.relu(x @ weight) @ weight).sum().item() == expected.sum()


def test_launches_go_on_one_by_one_if_a_capture_fails(stand_in):
    stand_in.fail("cuGraphInstantiateWithFlags", INVALID_VALUE)
    with jt.log_capture_scope(log_silent=1) as logs:
        assert [formula(jt.array(DATA), 2.0).item() for _ in range(5)] == [formula(DATA, 2)] * 5
    assert len(find_log_with_re(logs, "not as a CUDA graph: cuGraphInstantiateWithFlags")) == 1


@pytest.mark.parametrize(
    "function",
    [
        "cuCtxPushCurrent_v2",
        "cuMemcpyHtoDAsync_v2",
        "cuMemcpyDtoHAsync_v2",
        "cuLaunchKernel",
        "cuEventRecord",
        "cuEventSynchronize",
    ],
)
def test_a_failed_call_is_named_and_can_be_tried_again(stand_in, function):
    result = formula(jt.array(DATA), 2.0)
    stand_in.fail(function, INVALID_VALUE)
    with pytest.raises(DeviceError, match=f"{function} failed: CUDA_ERROR_INVALID_VALUE"):
        result.item()
    assert result.item() == formula(DATA, 2)


def test_a_fault_says_how_to_find_its_kernel(stand_in):
    result = (jt.array(DATA) + 1).sync()
    stand_in.fault()
    with pytest.raises(DeviceError, match=r"ILLEGAL_ADDRESS.*sync_run=1"):
        result.numpy()
    stand_in.repair()
    stand_in.fail("cuStreamSynchronize", 700)
    with jt.flag_scope(sync_run=1), pytest.raises(DeviceError, match=r"kernel cuda_map.*multiply"):
        (result * 2).sync()


def test_ctrl_c_never_leaves_half_a_step():
    step = trainer()
    expected = [step(jt.array(DATA)).item() for _ in range(3)]
    again, send = trainer(), launch.Launches._send_words

    def interrupted(launches):
        signal.raise_signal(signal.SIGINT)
        send(launches)

    again(jt.array(DATA))
    interrupting = mock.patch.object(launch.Launches, "_send_words", interrupted)
    with interrupting, pytest.raises(KeyboardInterrupt):
        again(jt.array(DATA))
    assert again(jt.array(DATA)).item() == pytest.approx(expected[2], rel=1e-5)


def test_the_profiler_times_each_kernel_and_reruns_change_nothing():
    state = jt.array(DATA)
    with jt.profile_scope(warmup=1, rerun=2, log_silent=1) as table:
        with jt.step_scope():
            new = state + 1
        jt.sync_step([(state, new)])
    row = dict(zip(*table, strict=True))
    assert (int(row["Count"]), float(row["TotalTime"]) > 0) == (3, True)
    np.testing.assert_array_equal(state.numpy(), DATA + 1)


def test_explain_shows_the_gpus_schedule():
    text = jt.explain(jt.array(DATA).sum(1))
    assert "cuda_reduction" in text
    assert "threadIdx.x" in text


def test_a_full_cache_needs_no_compiler(run_with_gpu, tmp_path):
    program = """
        import sys, jtvm as jt
        jt.flags.use_cuda = 1
        print(jt.arange(10).sum().item(), "tvm" in sys.modules)
    """
    runs = [run_with_gpu(program, JTVM_HOME=tmp_path).stdout.split() for _ in range(2)]
    assert runs == [["45", "True"], ["45", "False"]]
