"""Devices, contexts and their defaults."""

import copy
import pickle
import threading

import numpy as np
import pytest

import jtvm as jt
from tests.test_settings import in_another_thread


@pytest.fixture(autouse=True)
def _defaults_restored():
    yield
    jt.set_global_default_context(None)
    jt.set_default_context(None)
    jt.set_default_device(None)


def test_every_spelling_gives_the_same_object():
    device = jt.get_device("cpu:1")
    spellings = [("cpu", 1), (("cpu", 1),), ("native:1",), ("native", np.int64(1)), (device,)]
    assert all(jt.get_device(*spelling) is device for spelling in spellings)
    assert (device.name, device.backend.name, device.index) == ("cpu:1", "cpu", 1)
    assert str(device) == repr(device) == "cpu:1"
    assert device.context is jt.get_default_context()
    assert jt.get_device("cpu") is jt.get_device("native") is jt.get_device() is not device
    assert copy.deepcopy(device) is pickle.loads(pickle.dumps(device)) is device


def test_a_device_equals_its_names():
    device = jt.get_device("cpu:0")
    assert [device == x for x in ("cpu", "native:0", "cpu:1", "cuda:0", "x", 0)] == [
        1,
        1,
        0,
        0,
        0,
        0,
    ]
    assert device != jt.Context().get_device("cpu:0")


@pytest.mark.parametrize(
    ("spelling", "error", "message"),
    [
        (("tpu:0",), ValueError, "no back end 'tpu'"),
        (("cpu:",), ValueError, "names no device"),
        (("cpu:-1",), ValueError, "names no device"),
        (("cpu", -1), ValueError, "0 or more"),
        (("cpu:0", 1), ValueError, "has an index already"),
        (("cpu", 1.0), TypeError, "an integer"),
        ((1,), TypeError, "not 1"),
        (("acl",), RuntimeError, "no Ascend back end"),
    ],
)
def test_a_wrong_spelling_is_refused(spelling, error, message):
    with pytest.raises(error, match=message):
        jt.get_device(*spelling)


def test_the_default_belongs_to_a_thread():
    jt.set_default_device("cpu", 2)
    assert jt.get_default_device() is jt.get_device() is jt.ones(1).device is jt.get_device("cpu:2")
    assert in_another_thread(jt.get_default_device) is jt.get_device("cpu:0")
    jt.get_device("cpu:1").use()
    assert jt.array([1]).device.name == "cpu:1"
    jt.set_default_device(None)
    assert jt.get_default_device().name == "cpu:0"


def test_a_scope_takes_effect_on_entry_nests_and_restores():
    scope = jt.using_device("native", 1)
    assert (scope.device.name, jt.get_default_device().name) == ("cpu:1", "cpu:0")
    with scope as entered:
        assert entered.device is jt.get_default_device() is scope.device
        with pytest.raises(KeyError, match="cpu:2"), jt.using_device("cpu:2"):
            raise KeyError(jt.get_default_device().name)
        with scope:
            jt.set_default_device("cpu:3")
        assert jt.get_default_device().name == "cpu:1"
    assert jt.get_default_device().name == "cpu:0"


def test_the_scopes_are_decorators_too():
    context = jt.Context()

    @jt.context_scope(context)
    @jt.using_device(context.get_device("cpu:1"))
    def countdown(n):
        assert jt.ones(1).device is context.get_device("cpu:1")
        return countdown(n - 1) if n else 1 / n

    before = jt.get_device()
    with pytest.raises(ZeroDivisionError):
        countdown(2)
    assert jt.get_device() is before
    assert context.get_device().name == "cpu:0"


def test_threads_can_share_a_scope():
    scope, entered, may_leave = jt.using_device("cpu:1"), threading.Event(), threading.Event()

    def work():
        jt.set_default_device("cpu:2")
        with scope:
            entered.set()
            may_leave.wait()

    thread = threading.Thread(target=work)
    with scope:
        thread.start()
        entered.wait()
    may_leave.set()
    thread.join()
    assert jt.get_default_device().name == "cpu:0"


def test_a_context_owns_devices_pools_and_a_default():
    outer, context = jt.get_device("cpu:0"), jt.Context()
    jt.set_default_device("cpu:1")
    with jt.context_scope(context):
        inner = jt.get_default_device()
        assert jt.get_default_context() is inner.context is context
        assert inner is context.get_device("cpu", 0) is not outer
        x = jt.ones(1000).sync()
        assert x.device is inner
        assert inner.pool.reserved_bytes >= x.nbytes
        jt.set_default_device("cpu:2")
    assert jt.get_default_device() is jt.get_device("cpu:1")
    assert (x + 1).device is inner
    with jt.context_scope(context):
        assert jt.get_default_device() is context.get_device("cpu:2")


def test_a_threads_context_outweighs_the_global_one():
    first, shared, own = jt.get_global_default_context(), jt.Context(), jt.Context()
    jt.set_global_default_context(shared)
    assert jt.get_default_context() is jt.get_global_default_context() is shared
    jt.set_default_context(own)
    assert (jt.get_default_context(), in_another_thread(jt.get_default_context)) == (own, shared)
    with pytest.raises(KeyError), jt.context_scope(first):
        raise KeyError
    assert jt.get_default_context() is own
    jt.set_default_context(None)
    assert jt.get_default_context() is shared
    with pytest.raises(TypeError, match=r"jt\.Context"):
        jt.set_default_context("cpu")


def test_a_device_of_another_context_is_no_default():
    foreign = jt.Context().get_device("cpu")
    with pytest.raises(RuntimeError, match="context_scope"):
        jt.set_default_device(foreign)
    with pytest.raises(RuntimeError, match="context_scope"), jt.using_device(foreign):
        pass
    assert jt.get_default_device() is jt.get_device("cpu")


def test_synchronize_computes_the_vars_of_its_device():
    here, there = jt.ones(3, device="cpu:1") + 1, jt.ones(3) + 1
    jt.get_device("cpu:1").synchronize()
    assert [":s1:" in x.debug_msg() for x in (here, there)] == [True, False]


def test_the_allocator_counts_and_frees_every_pool(nothing_pending):
    device, data = jt.get_device("cpu:1"), np.zeros(1 << 18, "float32")
    with jt.flag_scope(use_stat_allocator=1):
        jt.array(data, device=device)
        assert jt.flags.stat_allocator_total_alloc_byte == device.pool.idle_bytes == data.nbytes
        jt.gc()
        assert jt.flags.stat_allocator_total_free_byte == data.nbytes


def test_asking_for_a_missing_gpu_says_what_is_missing():
    if jt.has_cuda:
        pytest.skip("this machine has a GPU")
    assert (jt.compiler.has_cuda, jt.get_device_count()) == (False, 0)
    scope = jt.flag_scope(use_cuda=1, log_v=3)
    requests = [
        lambda: setattr(jt.flags, "use_cuda", 1),
        scope.__enter__,
        lambda: jt.get_device("cuda", 1),
        lambda: jt.zeros(1, device="cuda"),
        jt.ones(1).cuda,
        jt.nn.Linear(1, 1).cuda,
    ]
    for request in requests:
        with pytest.raises(RuntimeError, match=r"NVIDIA driver.*(install|nvidia-smi|update)"):
            request()
    assert (jt.flags.use_cuda, jt.flags.log_v) == (0, 0)


def test_there_is_no_ascend_back_end():
    with jt.flag_scope(use_acl=0):
        assert jt.compiler.has_acl is False
    with pytest.raises(RuntimeError, match="use_acl=1: jtvm has no Ascend back end"):
        jt.flags.use_acl = 1


def test_the_import_loads_no_driver_unless_the_environment_asks(run_python):
    program = """
        import sys
        try:
            import jtvm
            print([name for name in sys.modules if name.startswith("jtvm.backends.cuda.")])
        except RuntimeError as error:
            print(error)
    """
    assert run_python(program).stdout == "[]\n"
    printed = run_python(program, use_cuda=1, CUDA_VISIBLE_DEVICES="").stdout
    assert printed.startswith("use_cuda=1: ")
    assert "NVIDIA driver" in printed
