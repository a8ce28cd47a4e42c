"""Python threads that train at once, and processes that start after kernels have run."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jtvm as jt
from jtvm import nn
from jtvm.runtime import backlog
from tests.kernels import stored, whole_numbers

pytestmark = pytest.mark.usefixtures("nothing_pending")

STEPS = 60


def on_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def train(seed, start):
    data = whole_numbers(STEPS, 5, 3, dtype="float64", seed=seed)
    weight, expected = stored(np.ones((3, 1))), np.ones((3, 1))
    optimizer = nn.SGD([weight], lr=0.001)

    def step(x):
        optimizer.step(((x @ weight) ** 2).sum())

    jitted = jt.jit(step)
    start.wait()
    for x in data:
        (jitted if seed % 2 else step)(stored(x))
        expected -= 0.002 * x.T @ x @ expected
    np.testing.assert_allclose(weight.numpy(), expected, atol=1e-12)
    return any(each.is_confirmed for some in jitted._variants.values() for each in some)


def test_threads_train_at_once_plain_and_replayed():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            are_replayed = list(pool.map(train, range(4), [threading.Barrier(4)] * 4))
    finally:
        sys.setswitchinterval(interval)
    assert are_replayed == [False, True, False, True]


def test_a_sync_leaves_the_pending_vars_of_other_threads_alone():
    x = stored(whole_numbers(3))
    theirs, ours = on_another_thread(lambda: x + 1), x + 2
    (x + 3).sync()
    assert (theirs._node.buffer is None, ours._node.buffer is None) == (True, False)
    np.testing.assert_array_equal(theirs.numpy(), whole_numbers(3) + 1)


def test_a_sync_does_not_go_through_the_vars_that_a_loading_thread_made():
    x = stored(whole_numbers(3))

    def lines_of_a_sync():
        lines, y, earlier = [], x + 2, sys.gettrace()

        def note(frame, event, _):
            lines.append(event)
            return note

        sys.settrace(note)
        try:
            y.sync()
        finally:
            sys.settrace(earlier)
        return len(lines)

    alone = min(lines_of_a_sync() for _ in range(3))
    samples = on_another_thread(lambda: [x + 1 for _ in range(2000)])
    assert min(lines_of_a_sync() for _ in range(3)) < alone + len(samples) / 2


def test_other_threads_syncs_do_not_hide_a_loop_that_never_syncs(monkeypatch):
    monkeypatch.setattr(backlog, "MAX_VARS", 10)
    total, one = jt.array([0]), jt.array([1])
    start = jt.number_of_lived_ops()
    for _ in range(44):
        total = total + one
        on_another_thread(lambda: jt.sync([one + one]))
        assert jt.number_of_lived_ops() - start < 16
    assert total.item() == 44


def test_fork_and_spawn_work_while_another_thread_trains(run_python, tmp_path):
    (tmp_path / "work.py").write_text(
        "import gc, numpy as np, jtvm as jt\n"
        "def total(): return (jt.array(np.ones(1 << 20, 'float32')) + 1).sum().item()\n"
        "def work(x): return x + 1, total(), gc.isenabled()\n"
    )
    program = """
        import faulthandler, multiprocessing, os, sys, threading
        faulthandler.dump_traceback_later(170, exit=True)  # A deadlock shows each thread's stack.
        sys.path.append(os.environ["FOLDER"])
        import numpy as np
        import jtvm as jt
        from work import total, work

        def train():
            weight = jt.array(np.ones(1 << 18, "float32"))
            optimizer = jt.nn.SGD([weight], 1)
            while not is_over.is_set():
                optimizer.step(weight.sum())

        def fork_with_a_pending_var():
            os._exit(0 if work(pending)[0].tolist() == [3, 4] else 1)

        total()
        work(jt.array([0.0, 0.0]))[0].sync()
        is_over = threading.Event()
        threading.Thread(target=train).start()
        try:
            pending = jt.array([1.0, 2.0]) + 1
            child = multiprocessing.get_context("fork").Process(
                target=fork_with_a_pending_var, daemon=True
            )
            child.start()
            child.join(60)
            assert child.exitcode == 0
            for method in ["fork"] * 4 + ["spawn"]:
                with multiprocessing.get_context(method).Pool(1) as pool:
                    x, *rest = pool.apply_async(work, [pending + 1]).get(60)
                assert (x.tolist(), rest) == ([4, 5], [2 << 20, True])
        finally:
            is_over.set()
    """
    run_python(program, JTVM_NUM_THREADS=2, FOLDER=tmp_path)


def test_a_fork_and_a_sync_that_reads_the_schedule_database_do_not_wait_for_each_other(
    run_python, tmp_path
):
    program = """
        import faulthandler, os, threading, time
        import jtvm as jt
        from jtvm.graph.liveness import lock
        from jtvm.tuner.database import Database, database_path

        def sync_a_new_plan():
            with lock:
                has_begun.set()
                is_forking.wait()
                time.sleep(0.2)
                print((jt.array([1.0, 2.0]) + 1).tolist(), flush=True)

        faulthandler.dump_traceback_later(60, exit=True)
        Database(database_path()).check_writable()
        has_begun, is_forking = threading.Event(), threading.Event()
        os.register_at_fork(before=is_forking.set)
        threading.Thread(target=sync_a_new_plan).start()
        has_begun.wait()
        if not os.fork():
            print((jt.array([1.0, 2.0]) * 3).tolist(), flush=True)
            os._exit(0)
        os.wait()
    """
    output = run_python(program, JTVM_DB=tmp_path / "schedules.db").stdout
    assert output.splitlines() == ["[2.0, 3.0]", "[3.0, 6.0]"]


def test_a_child_inherits_no_lock_that_another_thread_held(run_python, tmp_path):
    program = """
        import contextlib, os, signal, threading, time
        import jtvm as jt
        from jtvm.runtime import devices
        from jtvm.settings import while_flag_is_set
        from jtvm.tuner.database import Database, database_path

        def linger(*_):
            is_inside.set()
            time.sleep(0.2)

        def read_the_database():
            with Database(database_path()).transaction():
                linger()

        def make_a_device():
            jt.get_device("cpu:1" if os.getpid() == parent else "cpu:2")

        def set_a_flag():
            jt.flags.log_silent = 1

        parent, is_inside, new_device = os.getpid(), threading.Event(), devices.Device
        devices.Device = lambda *arguments: linger() or new_device(*arguments)
        while_flag_is_set("log_silent", lambda: contextlib.nullcontext(linger()))
        for action in (read_the_database, make_a_device, set_a_flag):
            is_inside.clear()
            threading.Thread(target=action).start()
            assert is_inside.wait(30)
            if not os.fork():
                signal.alarm(20)
                action()
                os._exit(0)
            assert os.wait()[1] == 0, action
    """
    run_python(program, JTVM_DB=tmp_path / "schedules.db")


@pytest.mark.skipif(sys.platform != "linux", reason="only there is TVM's pool emptied")
def test_the_child_of_a_bare_fork_exits_like_any_program(run_python):
    program = """
        import atexit, os, signal, sys, time
        import numpy as np
        import jtvm as jt

        def total():
            return (jt.array(np.ones(1 << 20, "float32")) + 1).sum().item()

        total()
        for ending in (lambda: None, lambda: sys.exit(7), lambda: 1 / 0):
            time.sleep(0.1)  # The pool's threads stop spinning, and sleep.
            if not os.fork():
                signal.alarm(30)
                atexit.register(print, "handler")
                print(total())
                ending()
                break
            print(os.waitstatus_to_exitcode(os.wait()[1]), total(), flush=True)
    """
    lines = run_python(program, JTVM_NUM_THREADS=3).stdout.splitlines()
    total = 2.0 * 2**20
    assert lines == [x for code in (0, 7, 1) for x in (f"{total}", "handler", f"{code} {total}")]
