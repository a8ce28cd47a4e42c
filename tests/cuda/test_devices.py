"""`use_cuda`, moving Vars to and from a GPU, and what may wait for one."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jtvm as jt
from jtvm import nn
from tests.devices.training import counting, losses, new_model, reference, stepper

DATA = np.arange(6, dtype="float32").reshape(2, 3)

pytestmark = pytest.mark.usefixtures("nothing_pending", "gpu")


def is_on_a_gpu(var):
    return var._node.buffer.gpu is not None


def test_a_var_follows_use_cuda():
    x, fixed = jt.array(DATA), jt.array(DATA, device="cpu")
    assert (jt.has_cuda, jt.compiler.has_cuda) == (True, True)
    assert jt.get_device_count() >= 1
    with jt.flag_scope(use_cuda=1):
        device = jt.get_device("cuda", 0)
        assert x.device is jt.get_default_device() is device
        assert (device.name, device.backend.name, fixed.device.name) == ("cuda:0", "cuda", "cpu:0")
        assert is_on_a_gpu(jt.array(DATA))
        with pytest.raises(RuntimeError, match="on cuda:0 and on cpu:0"):
            x + fixed
        y = x + DATA
    assert (is_on_a_gpu(x), is_on_a_gpu(y), y.device.name) == (True, True, "cpu:0")
    assert (y + fixed).tolist() == (3 * DATA).tolist()
    assert not is_on_a_gpu(y)


def test_work_that_fails_does_not_go_on_to_the_cpu(stand_in):
    with jt.flag_scope(use_cuda=1):
        y = jt.array(DATA) + DATA
        stand_in.fault()
    with pytest.raises(RuntimeError, match="ILLEGAL_ADDRESS"):
        y.numpy()
    assert y.device.name == "cuda:0"


def test_the_latest_of_use_cuda_and_the_default_counts():
    with jt.using_device("cpu:1"):
        with jt.flag_scope(use_cuda=1):
            assert jt.ones(1).device.name == "cuda:0"
            with jt.using_device("cpu"):
                assert jt.ones(1).device.name == "cpu:0"
        assert jt.ones(1).device.name == "cpu:1"


def test_a_second_gpu(stand_in):
    with jt.flag_scope(use_cuda=1, device_id=1):
        x = jt.array(DATA)
        assert x.device is jt.get_device("cuda") is jt.get_device("cuda:1")
        y = (x + x).cuda(0)
        assert (y + y).tolist() == (4 * DATA).tolist()
    assert [launch.device for launch in stand_in.launches] == [1, 0]
    with pytest.raises(RuntimeError, match="no cuda:2"):
        jt.get_device("cuda:2")
    with pytest.raises(RuntimeError, match="no cuda:2"), jt.flag_scope(use_cuda=1, device_id=2):
        pass


def test_a_gradient_comes_back_from_a_gpu():
    x = jt.array(DATA)
    y = (x + x).cuda()
    gradient = jt.grad((y * y).cpu(), x)
    assert (y.device.name, gradient.device.name) == ("cuda:0", "cpu:0")
    assert gradient.tolist() == (8 * DATA).tolist()


def test_writes_through_data_reach_the_gpu():
    x = jt.array(DATA, device="cuda")
    view = x.data
    for value in (1, 2):
        view[...] = value
        assert ((x + x).numpy() == 2 * value).all()
    del view
    assert ((x + x).numpy() == 4).all()
    assert is_on_a_gpu(x)


def test_a_weight_leaves_its_layout_on_the_cpu():
    layer, x = nn.Linear(32, 32, bias=False).eval(), np.ones((32, 32), "float32")
    expected = layer(jt.array(x)).numpy()
    assert layer.weight._node.buffer.layout is not None
    with jt.flag_scope(use_cuda=1):
        np.testing.assert_allclose(layer(jt.array(x)).numpy(), expected, atol=1e-5)
    assert layer.weight._node.buffer.layout is None


@pytest.mark.parametrize("wrapper", [lambda step: step, jt.jit], ids=["plain", "jit"])
def test_training_goes_on_from_the_cpu_to_a_gpu(wrapper):
    expected, _ = reference(10)
    model = new_model()
    optimizer = nn.Adam(model.parameters(), 0.05)
    counted, calls = counting(stepper(model, optimizer))
    step = wrapper(counted)
    found = losses(step, optimizer, range(1))
    with jt.flag_scope(use_cuda=1):
        found += losses(step, optimizer, range(1, 8), "cuda")
        assert all(map(is_on_a_gpu, model.parameters()))
        assert model[-1].bias.data.shape == (3,)
        found += losses(step, optimizer, range(8, 9), "cuda")
        assert len(calls) == 9 if step is counted else len(calls) < 6
    found += losses(step, optimizer, range(9, 10))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize("wrapper", [lambda step: step, jt.jit], ids=["plain", "jit"])
def test_a_step_and_a_fetch_do_not_wait(stand_in, wrapper):
    weight, fetched = jt.array(DATA, device="cuda"), []
    optimizer = nn.SGD([weight], 1)

    @wrapper
    def step(x):
        loss = weight * (x.cuda() + DATA * 0) + jt.rand_like(weight) * 0
        optimizer.step(loss)
        return loss

    for n in range(9):
        if n == 5:
            jt.sync_all(True)
            stand_in.forget()
        optimizer.lr = n
        jt.fetch(n, step(jt.array(DATA * 0 + 1)), lambda n, loss: fetched.append((n, loss[0, 0])))
    assert stand_in.waits == 0
    assert len(fetched) < 9
    jt.sync_all()
    assert fetched == [(n, -n * (n - 1) / 2) for n in range(9)]


def test_callbacks_keep_their_order_across_devices(stand_in):
    seen = []
    for device in ("cuda", "cpu"):
        jt.fetch(device, jt.array(DATA, device=device), lambda name, _: seen.append(name))
    (jt.ones(1) + 1).sync()
    assert seen == []
    jt.get_device("cuda").synchronize()
    (jt.ones(1) + 1).sync()
    assert seen == ["cuda", "cpu"]


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.sync(True),
        lambda x: jt.sync([x], device_sync=True),
        lambda x: jt.sync_all(True),
        lambda x: x.device.synchronize(),
    ],
)
def test_only_a_device_sync_waits(stand_in, wait):
    x = jt.array(DATA, device="cuda")
    y = (x + x).sync()
    assert stand_in.queued > 0
    wait(y)
    assert stand_in.queued == 0


def test_gc_frees_the_pools_of_every_context(stand_in):
    data = np.zeros(1 << 20, "float32")
    jt.clean()
    before = stand_in.used_bytes()
    devices = [context.get_device("cuda") for context in (jt.get_default_context(), jt.Context())]
    for device in devices:
        jt.array(data, device=device)
    assert stand_in.used_bytes() >= before + 2 * data.nbytes
    with jt.log_capture_scope(log_silent=1) as logs:
        jt.display_memory_info()
    assert "on cuda:0, memory pool" in logs[0]["msg"]
    jt.gc()
    assert stand_in.used_bytes() == before


def test_the_environment_turns_cuda_on(run_with_gpu):
    program = "import jtvm as jt; x = jt.array([1.0]); print(x.device, x.item())"
    assert run_with_gpu(program, use_cuda=1).stdout == "cuda:0 1.0\n"


def test_the_stand_in_runs_a_program_under_that_variable(stand_in):
    program = "import jtvm as jt; print(jt.array([1.0]).device)"
    command = [sys.executable, "-m", "tests.cuda.stand_in", "-c", program]
    environment = os.environ | {"use_cuda": "1", "PYTHONPATH": ""}
    root = Path(__file__).parents[2]
    printed = subprocess.check_output(command, env=environment, cwd=root, text=True)
    assert printed == "cuda:0\n"
