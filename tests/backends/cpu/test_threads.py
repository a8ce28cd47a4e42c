"""How many threads run kernels, and that no result depends on it."""

import os

import numpy as np
import pytest

from jtvm.backends.cpu.host import host_target
from jtvm.errors import ArgumentError

pytestmark = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")

PROGRAM = """
    import os

    cores = int(os.environ["CORES"])
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])

    import numpy as np
    import jtvm as jt
    from jtvm.backends.cpu.host import host_target

    jt.set_seed(3)
    x = jt.randn(70, 9001).sync()
    results = {
        "random": x,
        "total": x.sum(),
        "rows": jt.nn.softmax(x, 1),
        "columns": x.reshape(9001, 70).sum(0),
        "scatter": x.reindex_reduce("add", [5, 9001], ["i0*i0%5", "i1"]),
        "matmul": x[:20] @ x.t(),
    }
    arrays = {name: var.numpy() for name, var in results.items()}
    np.savez(os.environ["RESULTS"], threads=host_target().threads, **arrays)
"""


@pytest.fixture(scope="module")
def runs(run_python, tmp_path_factory):
    """On one core, on two, and with more threads than cores."""
    path, found = tmp_path_factory.mktemp("threads") / "results.npz", []
    for variables in ({"CORES": 1}, {"CORES": 2}, {"CORES": 2, "JTVM_NUM_THREADS": 5}):
        run_python(PROGRAM, RESULTS=path, **variables)
        with np.load(path) as arrays:
            found.append(dict(arrays))
    return found


def test_the_thread_count_follows_the_affinity_mask_or_the_variable(runs, monkeypatch):
    monkeypatch.delenv("JTVM_NUM_THREADS", raising=False)
    usable = host_target.__wrapped__().threads
    assert [run["threads"] for run in runs] == [1, min(2, usable), 5]


@pytest.mark.parametrize("name", ["random", "total", "rows", "columns", "scatter"])
def test_results_do_not_depend_on_the_thread_count(runs, name):
    for run in runs[1:]:
        np.testing.assert_array_equal(run[name], runs[0][name])


def test_a_matmul_depends_on_the_thread_count_only_in_its_rounding(runs):
    x = runs[0]["random"].astype("float64")
    for run in runs:
        np.testing.assert_allclose(run["matmul"], x[:20] @ x.T, rtol=1e-6, atol=5e-4)


@pytest.mark.parametrize("asked", ["0", "-1", "many", "100000"])
def test_a_bad_thread_count_is_named(asked, monkeypatch):
    monkeypatch.setenv("JTVM_NUM_THREADS", asked)
    with pytest.raises(ArgumentError, match=f"JTVM_NUM_THREADS.*{asked}"):
        host_target.__wrapped__()


def test_a_large_kernel_is_shared_with_other_threads(run_python):
    program = """
        import time
        import numpy as np
        import jtvm as jt

        x = jt.array(np.ones(1 << 22, "float32")).stop_grad()
        x.sin().sync()
        own, everyone = time.thread_time(), time.process_time()
        for _ in range(10):
            x.sin().sync()
        print((time.thread_time() - own) / (time.process_time() - everyone))
    """
    assert float(run_python(program, JTVM_NUM_THREADS=4, OPENBLAS_NUM_THREADS=1).stdout) < 0.9


def test_a_child_forked_after_a_parallel_kernel_can_run_and_compile(run_python, tmp_path):
    program = """
        import os, signal
        import numpy as np
        import jtvm as jt

        x = jt.array(np.ones(1 << 20, "float32"))
        assert (x + 1).sum().item() == 2 << 20
        child = os.fork()
        if not child:
            signal.alarm(60)
            x.data[:] = 2
            is_right = (x + 1).sum().item() == 3 << 20 and (x * x).max().item() == 4
            os._exit(0 if is_right else 1)
        assert os.waitpid(child, 0)[1] == 0
        assert (x + 1).sum().item() == 2 << 20
    """
    run_python(program, JTVM_NUM_THREADS=2, JTVM_HOME=tmp_path)
