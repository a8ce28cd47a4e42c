"""How a library is found, and how it gets on with the rest of the process."""

import ctypes
import pickle
import threading

import pytest
import torch

import jtvm as jt
from jtvm.backends import relay
from jtvm.backends.cpu import kernel_cache
from jtvm.backends.cpu.host import host_target
from jtvm.backends.relay.library import Library, Routine
from jtvm.errors import DeviceError
from jtvm.schedules.cpu.script import CCall
from jtvm.tuner import bench
from jtvm.tuner.defaults import choice_for
from jtvm.tuner.uses import Use
from tests.backends.relay.by_hand import assert_close, capture, conv, normal
from tests.kernels import watch

PRODUCT = """
    import os
    import numpy as np
    import jtvm as jt

    a = np.random.default_rng(0).normal(size=(300, 300)).astype("float32")

    def check():
        product = jt.array(a) @ jt.array(a)
        np.testing.assert_allclose(product.numpy(), a.astype("float64") @ a, atol=1e-3)
"""


def test_without_the_library_there_is_one_warning_and_generated_code(run_python, tmp_path):
    program = """
    assert jt.mkl_ops is None
    check()
    a = a[:200, :200]
    check()
    """
    path = tmp_path / "libdnnl.so.3"
    warnings = run_python(PRODUCT + program, JTVM_ONEDNN=path, use_mkl=1).stderr
    assert warnings.count("use_mkl=1 has no effect: oneDNN cannot be loaded") == 1
    assert str(path) in warnings
    assert "JTVM_ONEDNN" in warnings


def test_it_is_loaded_when_asked_for_runs_on_our_threads_and_survives_a_fork(run_python):
    program = """
    import signal

    def is_loaded():
        return "libdnnl" in open("/proc/self/maps").read()

    check()
    assert not is_loaded()
    threads = len(os.listdir("/proc/self/task"))
    jt.flags.use_mkl = 1
    check()
    assert is_loaded() and "GOMP_SPINCOUNT" not in os.environ
    print(len(os.listdir("/proc/self/task")) - threads)
    if (child := os.fork()) == 0:
        signal.alarm(60)
        check()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    check()
    """
    started = run_python(PRODUCT + program, JTVM_NUM_THREADS=3, OMP_NUM_THREADS=1).stdout
    assert int(started) == 2


def test_pytorch_keeps_its_own_thread_count():
    before, a = torch.get_num_threads(), normal(31, 31)
    torch.set_num_threads(host_target().threads + 1)
    try:
        assert_close(jt.mkl_ops.mkl_matmul(a, a).numpy(), a @ a)
        assert torch.get_num_threads() == host_target().threads + 1
    finally:
        torch.set_num_threads(before)


def test_a_kernel_that_one_thread_made_runs_on_another():
    x, w, results = normal(2, 5, 9, 11), normal(7, 5, 3, 3), []

    def convolve():
        results.append(jt.mkl_ops.mkl_conv(x, w, 1, 1, 1, 1).numpy())

    thread = threading.Thread(target=convolve)
    thread.start()
    thread.join()
    convolve()
    expected = torch.nn.functional.conv2d(torch.tensor(x), torch.tensor(w), padding=1)
    assert_close(results, [expected.numpy()] * 2)


def test_the_tuner_can_send_a_relayed_kernel_to_a_worker_and_check_it():
    with watch() as seen, jt.flag_scope(use_mkl=1):
        jt.nn.relu(conv(jt.array(normal(2, 5, 9, 11)), jt.array(normal(7, 5, 3, 3)))).sync()
    use = Use(seen.schedules[-1].kernel)
    default, relayed = (choice_for(use, {"relay0": n}, "a test") for n in (0, 1))
    built = [bench.Built(c, kernel_cache.build(c.schedule)) for c in (default, relayed)]
    assert relayed.schedule.template.name == "relay"
    fault, _ = bench.check(use, *pickle.loads(pickle.dumps(built)))
    assert fault is None


class Failing(Library):
    """Its one call returns 7."""

    name = "failing"

    def absence(self):
        return None

    def refusal(self, operation):
        return None

    def routine(self, operation, orders):
        return Routine(
            [CCall(ctypes.cast(ctypes.CDLL(None).abs, ctypes.c_void_p).value, [7])], 0, 0
        )


def test_a_call_that_fails_is_an_error_and_stores_no_result(monkeypatch):
    monkeypatch.setattr(relay, "LIBRARIES", (Failing(),))
    a = normal(23, 23)
    with capture(use_mkl=1):
        product = jt.array(a) @ jt.array(a)
        with pytest.raises(DeviceError, match="failed with status 7"):
            product.sync()
    assert_close(product.numpy(), a @ a)
