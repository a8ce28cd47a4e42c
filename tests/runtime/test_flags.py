"""Jittor's flags for debugging, memory and hardware, and the functions that go with them."""

import threading
from unittest import mock

import numpy as np
import pytest

import jtvm as jt
from jtvm.backends import cache_files
from jtvm.errors import ArgumentError, DeviceError, JtvmError
from jtvm.runtime.observing import observers
from tests.kernels import stored, whole_numbers

pytestmark = pytest.mark.usefixtures("nothing_pending")

MIB = 1 << 20
DATA = whole_numbers(33, 20)


def kernels_for(build, expected, **flags):
    x = stored(DATA)
    with jt.profile_scope(log_silent=1, **flags) as report:
        np.testing.assert_array_equal(build(x).numpy(), expected)
    return sum(int(row[2]) for row in report[1:])


def test_no_fuse_gives_each_operator_a_kernel():
    case = lambda x: (x + x) * x - x, (DATA + DATA) * DATA - DATA
    assert [kernels_for(*case, no_fuse=n) for n in (0, 1, 0)] == [1, 3, 1]


def test_gopt_disable_keeps_equal_operators_apart():
    case = lambda x: (x + x) * (x + x), 4 * DATA * DATA
    assert [kernels_for(*case, no_fuse=1, gopt_disable=n) for n in (0, 1)] == [2, 3]


def test_check_graph_stops_a_plan_before_it_runs():
    x, broken = stored(DATA), stored(DATA)
    with jt.flag_scope(check_graph=1):
        np.testing.assert_array_equal((x + x).numpy(), DATA + DATA)
        doubled = x + x
        with (
            mock.patch.object(broken._node.buffer, "size", 1),
            pytest.raises(JtvmError, match="inconsistent"),
        ):
            doubled.sync()
    assert not observers
    np.testing.assert_array_equal(doubled.numpy(), DATA + DATA)


@pytest.mark.parametrize("flag", ["check_graph", "profile_memory_enable", "trace_py_var"])
def test_training_is_the_same_under(flag):
    w = jt.array(DATA)
    optimizer = jt.optim.SGD([w], 0.25)
    step = jt.jit(lambda: optimizer.step((w * w).sum()))
    for turn in range(8):
        with jt.flag_scope(**{flag: turn in (0, 5, 6)}):
            step()
    np.testing.assert_array_equal(w.numpy(), DATA / 2**8)


def test_clean_graph_cuts_the_history_that_no_var_holds():
    x = stored(DATA)
    near, far = x + x, (x + x) * x
    jt.clean_graph()
    np.testing.assert_array_equal(far.numpy(), 2 * DATA * DATA)
    np.testing.assert_array_equal(jt.grad(near, x).numpy(), np.full_like(DATA, 2))
    # Through the sum, it would be twice as much.
    np.testing.assert_array_equal(jt.grad(far, x).numpy(), 2 * DATA)


def test_trace_py_var_shows_the_line_of_a_var():
    with jt.flag_scope(trace_py_var=2):
        x = jt.array(DATA)
        assert f"{{{__file__}:" in x.debug_msg()
    assert __file__ not in x.debug_msg()


def test_print_trace_prints_the_innermost_calls(capsys):
    def inner():
        jt.print_trace()

    with jt.flag_scope(trace_depth=2):
        inner()
    places = [line for line in capsys.readouterr().err.splitlines() if "File" in line]
    names = [line.split()[-1] for line in places]
    assert names == ["test_print_trace_prints_the_innermost_calls", "inner"]


def test_the_peak_of_memory_names_its_vars():
    with jt.flag_scope(profile_memory_enable=1):
        large = jt.array(np.ones(4 * MIB, "float32")).name("large")
        view = large.reshape(2, -1).sync()
        (large + large).name("sum").sync()
        del large, view
        (stored(DATA) + stored(DATA)).sync()
    total, *records = jt.get_max_memory_info().split("[!@#div1!@#]")
    shares = [record.split("[!@#div2!@#]") for record in records]
    assert int(total) == sum(int(share[1]) for share in shares)
    ours = [share[:2] for share in shares if share[2].startswith(__file__) and "Var" in share[0]]
    assert ours == [[f"Var(float32,{name})[{4 * MIB}]", str(16 * MIB)] for name in ("sum", "large")]
    with jt.log_capture_scope(log_silent=1) as logs:
        jt.display_max_memory_info()
    assert f"{int(total):,} bytes" in logs[0]["msg"]
    assert "16,777,216  Var(float32,large)" in logs[0]["msg"]


def test_mem_info_counts_what_is_taken_from_the_system():
    jt.gc()
    before = jt.get_mem_info()
    x = jt.array(np.ones(MIB, "float32"))
    assert jt.get_mem_info().total_cpu_used == before.total_cpu_used + 4 * MIB
    del x
    jt.gc()
    assert jt.get_mem_info() == before
    assert before.total_cpu_ram > before.total_cpu_used


def test_cpu_mem_limit_frees_the_cache_and_then_is_an_error_that_loses_nothing():
    def ones(mebibytes):
        return jt.array(np.ones(mebibytes * MIB // 4, "float32"))

    jt.gc()
    limit = jt.get_mem_info().total_cpu_used + 15 * MIB
    ones(32)
    with jt.flag_scope(cpu_mem_limit=limit):
        with pytest.raises(MemoryError, match=f"33,554,432 bytes .* cpu_mem_limit={limit}"):
            ones(32)
        ones(10)
        kept, other = ones(6), ones(6)
        doubled = kept + kept
        with pytest.raises(MemoryError, match="6,291,456 bytes"):
            doubled.sync()
        del other
        assert (doubled.numpy() == 2).all()
        assert jt.get_mem_info().total_cpu_used <= limit


def test_reuse_array_shares_memory():
    # Kernels can only share memory that is aligned as their own is.
    data = jt.array(DATA).data
    copied = jt.array(data)
    with jt.flag_scope(reuse_array=1):
        shared, listed = jt.array(data), jt.array([1.0])
    data[0, 0] = 99
    assert (shared.numpy()[0, 0], copied.numpy()[0, 0], listed.item()) == (99, DATA[0, 0], 1)


@pytest.mark.parametrize("allowed", [0, 1, 3])
def test_use_parallel_op_compiler_limits_the_threads_that_build(allowed, monkeypatch):
    together, threads = threading.Barrier(max(allowed, 1), timeout=30), set()

    def build(schedule):
        threads.add(threading.get_ident())
        together.wait()
        threading.Event().wait(0.01)

    monkeypatch.setattr(cache_files, "host_target", lambda: mock.Mock(threads=8))
    monkeypatch.setattr(cache_files, "write", lambda path, binary: None)
    with jt.flag_scope(use_parallel_op_compiler=allowed):
        cache_files.binaries_of("abcdef", b"", build, "os")
    assert len(threads) == max(allowed, 1)


def test_log_file_is_appended_to_and_a_bad_one_loses_no_line(tmp_path, capsys):
    path = tmp_path / "log.txt"
    path.write_text("earlier\n")
    with jt.flag_scope(log_file=path):
        jt.LOG.i("first")
    assert [line.split()[-1] for line in path.read_text().splitlines()] == ["earlier", "first"]
    assert not capsys.readouterr().err
    with jt.flag_scope(log_file=tmp_path):
        jt.LOG.i("second")
    complaint, line = capsys.readouterr().err.splitlines()
    assert str(tmp_path) in complaint
    assert line.endswith("second")


def test_the_flags_without_an_effect_can_be_set():
    names = "profiler_hide_relay", "profiler_record_peek", "profiler_record_shape", "trace_var_data"
    values = {"log_sync": 0, "use_sfrl_allocator": 0, "th_mode": 0, **dict.fromkeys(names, 1)}
    assert kernels_for(lambda x: x + x, 2 * DATA, **values) == 1


def test_use_tensorcore_is_another_name():
    with jt.flag_scope(use_tensorcore=1):
        assert jt.flags.cuda_allow_tf32 == 1
        jt.flags.cuda_allow_tf32 = 0
        assert jt.flags.use_tensorcore == 0
    assert (jt.flags.use_tensorcore, jt.flags.cuda_allow_tf32) == (0, 0)


@pytest.mark.parametrize(
    ("flag", "value", "error", "cause"),
    [
        ("use_rocm", 1, DeviceError, "no ROCm back end"),
        ("use_corex", 1, DeviceError, "no Corex back end"),
        ("th_mode", 1, ArgumentError, "which Vars get gradients"),
        ("profiler_rerun", -1, ArgumentError, "from 0 up"),
    ],
)
def test_an_impossible_value_is_refused(flag, value, error, cause):
    with pytest.raises(error, match=cause):
        setattr(jt.flags, flag, value)
    with pytest.raises(error, match=cause), jt.flag_scope(**{flag: value}):
        pass
    assert getattr(jt.flags, flag) == 0


def test_other_hardware_and_its_handles_are_absent():
    for owner in (jt.ones(2), jt.nn.Linear(2, 2)):
        with pytest.raises(DeviceError, match="no Ascend back end"):
            owner.npu()
    extern = jt.compile_extern
    assert {jt.cublas, jt.cudnn, jt.cufft, jt.curand, jt.cusparse, extern.cublas_ops} == {None}
    assert (extern.mkl_ops, extern.has_cuda) == (jt.mkl_ops, jt.has_cuda)
    assert not hasattr(extern, "no_such_library")


def test_the_environment_starts_a_profile_that_is_logged_at_exit(run_python):
    program = """
        import jtvm as jt
        x = jt.array([1.0, 2.0])
        (x + x).sync()
        try:
            jt.get_max_memory_info()
        except RuntimeError as error:
            print(error)
    """
    process = run_python(program, profiler_enable=1)
    assert "profile_memory_enable=1" in process.stdout
    assert "add [2], <string>:4" in process.stderr
