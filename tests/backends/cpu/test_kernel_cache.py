"""The kernel cache on disk, as separate processes see it."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.disk.programs import WITHOUT_WRITING

PROGRAM = """
    import json, resource, sys

    started = []
    STARTS = ("subprocess.", "os.system", "os.exec", "os.fork", "os.spawn", "os.posix_spawn")
    sys.addaudithook(lambda event, _: event.startswith(STARTS) and started.append(event))

    import numpy as np
    import jtvm as jt

    a = np.arange(400, dtype="float32").reshape(20, 20) % 7
    with jt.log_capture_scope(log_v=10, log_silent=1) as logs:
        x = jt.array(a)
        assert ((x @ x).numpy() == a @ a).all()
        assert (x.max(0).numpy() == a.max(0)).all()
        assert np.allclose((x + 1).sin().numpy(), np.sin(a + 1), atol=1e-6)
    words = [entry["msg"].split()[0] for entry in logs]
    report = {
        "compiled": words.count("Compiled"),
        "loaded": words.count("Loaded"),
        "warnings": [entry["msg"] for entry in logs if entry["level"] == "w"],
        "imported": [name for name in ("tvm", "torch") if name in sys.modules],
        "started": started,
        "memory of children": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss,
    }
    print(json.dumps(report))
"""
KERNELS = 3


@pytest.fixture(scope="module")
def report(run_python):
    """With no `PATH`, neither a compiler nor a linker could be found."""
    return lambda **variables: json.loads(run_python(PROGRAM, PATH="", **variables).stdout)


@pytest.fixture(scope="module")
def first_run(report, tmp_path_factory):
    """With no `JTVM_HOME`, so it fills the user's cache folder."""
    folder = tmp_path_factory.mktemp("user-cache")
    return folder / "jtvm", report(JTVM_HOME="", XDG_CACHE_HOME=folder)


@pytest.fixture
def full_cache(first_run, tmp_path):
    return shutil.copytree(first_run[0], tmp_path / "cache")


def entries(cache):
    return {path: path.read_bytes() for path in sorted(cache.glob("kernels/[0-9a-f]*"))}


def test_compiling_starts_no_process_and_imports_no_torch(first_run):
    _, seen = first_run
    assert (seen["compiled"], seen["loaded"], seen["warnings"]) == (KERNELS, 0, [])
    assert (seen["started"], seen["memory of children"]) == ([], 0)
    assert seen["imported"] == ["tvm"]


def test_a_second_process_compiles_nothing_and_imports_no_compiler(report, full_cache):
    before = entries(full_cache)
    seen = report(JTVM_HOME=full_cache)
    assert (seen["compiled"], seen["loaded"], seen["imported"]) == (0, KERNELS, [])
    assert (seen["started"], seen["memory of children"]) == ([], 0)
    assert entries(full_cache) == before


def test_damaged_entries_are_built_again_even_by_two_processes_at_once(report, full_cache):
    before = entries(full_cache)
    damages = [
        lambda data: data[: len(data) // 2],
        lambda data: b"",
        lambda data: data[:-100] + bytes([data[-100] ^ 1]) + data[-99:],
    ]
    for n, (path, data) in enumerate(before.items()):
        path.write_bytes(damages[n % len(damages)](data))
    with ThreadPoolExecutor(2) as pool:
        both = list(pool.map(lambda _: report(JTVM_HOME=full_cache), range(2)))
    assert sum(seen["compiled"] for seen in both) >= KERNELS
    assert entries(full_cache).keys() == before.keys()
    assert report(JTVM_HOME=full_cache)["imported"] == []


def test_an_unwritable_cache_costs_one_warning(report, tmp_path):
    # A file in the way stops even a user who may write anywhere.
    (tmp_path / "file").touch()
    seen = report(JTVM_HOME=tmp_path / "file" / "cache")
    (warning,) = seen["warnings"]
    assert str(tmp_path) in warning
    assert "JTVM_HOME" in warning
    assert seen["compiled"] == KERNELS


def test_a_full_or_read_only_disk_costs_one_warning(run_python, tmp_path):
    seen = json.loads(run_python(WITHOUT_WRITING + PROGRAM, JTVM_HOME=tmp_path).stdout)
    (warning,) = seen["warnings"]
    assert "No space left on device" in warning
    assert seen["compiled"] == KERNELS


def test_a_read_only_cache_serves(run_python, full_cache):
    for path in entries(full_cache):
        os.utime(path, (0, 0))
    seen = json.loads(run_python(WITHOUT_WRITING + PROGRAM, JTVM_HOME=full_cache).stdout)
    assert (seen["loaded"], seen["warnings"], seen["imported"]) == (KERNELS, [], [])


def test_a_cpu_with_other_features_loads_nothing_and_overwrites_nothing(run_python, full_cache):
    other_cpu = """
    from jtvm.backends.cpu import host

    fewer = host.features() - {max(host.features())}
    host.features = lambda: fewer
    """
    before = entries(full_cache)
    seen = json.loads(run_python(other_cpu + PROGRAM, JTVM_HOME=full_cache).stdout)
    assert (seen["compiled"], seen["loaded"]) == (KERNELS, 0)
    assert entries(full_cache).items() > before.items()


def test_the_cycle_collector_may_free_vars_while_a_kernel_is_built(run_python, tmp_path):
    program = """
        import faulthandler, gc, sys, threading
        import jtvm as jt

        faulthandler.dump_traceback_later(20, exit=True)
        gc.disable()
        cycle = [jt.array([1.0, 2.0])]
        cycle.append(cycle)
        doubled = cycle[0] * 2
        del cycle
        # Any thread that allocates may be the one to collect. Here it is each new one.
        threading.setprofile(lambda *_: (sys.setprofile(None), gc.collect()))
        assert doubled.tolist() == [2, 4]
    """
    run_python(program, JTVM_HOME=tmp_path)


def test_without_orcjit_kernels_are_kept_apart_and_load_by_tvms_own_jit(run_python, full_cache):
    program = PROGRAM.replace(
        "started = []", "started = []; sys.modules['tvm_ffi_orcjit'] = None", 1
    )
    runs = (json.loads(run_python(program, PATH="", JTVM_HOME=full_cache).stdout) for _ in "12")
    assert [(seen["compiled"], seen["loaded"]) for seen in runs] == [(KERNELS, 0), (0, KERNELS)]
