"""`jtvm tune` from end to end: interrupted, killed, resumed, and beside other processes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from jtvm.tuner import upkeep
from jtvm.tuner.database import Database

# It trains for as many steps as its argument says, and prints the weights.
TRAIN = """
import sys
import numpy as np
import jtvm as jt

print("starting", flush=True)
x, w = (jt.array(np.load(f"{name}.npy")) for name in "xw")
optimizer = jt.nn.SGD([w], lr=1e-4)
for _ in range(int(sys.argv[1])):
    optimizer.step(((x @ w) ** 2).sum())
print(w.numpy().tolist())
"""
X, W = (
    np.random.default_rng(0).normal(size=shape).astype("float32") for shape in ((48, 40), (40, 32))
)
ENDLESS = ("train.py", str(10**9))


@pytest.fixture
def database(tmp_path):
    return Database(tmp_path / "schedules.db")


@pytest.fixture
def start(tmp_path, database):
    """Starts Python in a process group of its own, as a shell does."""
    (tmp_path / "train.py").write_text(TRAIN)
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "w.npy", W)
    variables = {"JTVM_DB": str(database.path), "PYTHONPATH": str(Path(__file__).parents[2])}
    with contextlib.ExitStack() as stack:

        def start(*words):
            process = subprocess.Popen(
                [sys.executable, *words],
                cwd=tmp_path,
                env=os.environ | variables,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                process_group=0,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def tune(start):
    return lambda *words: start("-m", "jtvm", "tune", *words)


def finish(process, status=0):
    """The pipes close only once every process that it started has ended too."""
    output, errors = process.communicate(timeout=180)
    assert process.returncode == status, errors
    assert "Traceback" not in errors
    return output, errors


def press_ctrl_c(process):
    os.killpg(process.pid, signal.SIGINT)


def tried(database):
    trials = (trial for entry in upkeep.entries(database) for trial in entry.trials)
    return {(trial.key, trial.recipe): trial for trial in trials}


def wait_for_trials(database, number, *processes):
    deadline = time.monotonic() + 180
    while len(tried(database)) < number:
        assert time.monotonic() < deadline
        assert all(process.poll() is None for process in processes)
        time.sleep(0.1)


def assert_trains_as_numpy_does(process, steps):
    output, errors = finish(process)
    x, w = X.astype("float64"), W.astype("float64")
    for _ in range(steps):
        w -= 1e-4 * 2 * x.T @ (x @ w)
    np.testing.assert_allclose(json.loads(output.splitlines()[-1]), w, rtol=1e-3, atol=1e-5)
    assert errors == ""


def test_the_budget_ends_the_search_and_json_is_all_of_the_output(tune, tmp_path, database):
    output, errors = finish(tune("--budget", "1s", "--json", "--db", "mine.db", *ENDLESS))
    found = json.loads(output)
    assert (found["database"], found["interrupted"]) == (str(tmp_path / "mine.db"), False)
    assert {kernel["calls"] for kernel in found["kernels"]} == {1}
    assert "starting" in errors
    assert f"Tuning {len(found['kernels'])} kernels: 100%" in errors
    assert not database.path.exists()


def test_tuning_goes_on_after_a_kill_and_ctrl_c_prints_the_table(tune, database):
    killed = tune(*ENDLESS)
    wait_for_trials(database, 1, killed)
    killed.kill()
    finish(killed, -signal.SIGKILL)
    before = tried(database)

    resumed = tune(*ENDLESS)
    wait_for_trials(database, len(before) + 1, resumed)
    press_ctrl_c(resumed)
    output, errors = finish(resumed, 130)

    after = tried(database)
    assert before.keys() < after.keys()
    # Only a candidate that looked faster than the default may be measured again.
    losers = [name for name, trial in before.items() if trial.failure or trial.ratio > 1]
    assert [after[name].tried_at for name in losers] == [before[name].tried_at for name in losers]
    header, *kernels, total, _ = output.splitlines()
    assert header.split()[1:4] == ["default", "tuned", "gain"]
    assert total.endswith(f"total of {len(kernels)} kernels, per step")
    assert "Interrupted" in errors


def test_ctrl_c_before_the_search_ends_the_script_too(tune, tmp_path):
    (tmp_path / "slow.py").write_text("import time; print('loading', flush=True); time.sleep(600)")
    process = tune("--json", "slow.py")
    assert process.stderr.readline() == "loading\n"
    press_ctrl_c(process)
    found = json.loads(finish(process, 130)[0])
    assert (found["interrupted"], found["kernels"]) == (True, [])


def test_a_kill_before_the_search_ends_the_script_and_its_children(tune, tmp_path):
    (tmp_path / "slow.py").write_text(
        "import multiprocessing, time\n"
        "multiprocessing.get_context('fork').Process(target=time.sleep, args=[240]).start()\n"
        "print('loading', flush=True)\n"
        "time.sleep(240)\n"
    )
    process = tune("slow.py")
    assert any(line == "loading\n" for line in process.stderr)
    process.kill()
    finish(process, -signal.SIGKILL)


def test_a_thread_that_outlives_the_main_one_compiles_and_searches(start, tmp_path):
    (tmp_path / "late.py").write_text(
        "import threading\n"
        "import jtvm as jt\n"
        "def work():\n"
        "    threading.main_thread().join()\n"
        f"    jt.flags.cache_path = {str(tmp_path / 'cache')!r}\n"
        "    print((jt.array([1.0, 2.0]) + 1).numpy().tolist())\n"
        "    jt.flags.jit_search_kernel = 1\n"
        "    print((jt.array([1.0, 2.0]) * 3).numpy().tolist())\n"
        "threading.Thread(target=work).start()\n"
    )
    assert finish(start("late.py"))[0].splitlines() == ["[2.0, 3.0]", "[3.0, 6.0]"]


def test_two_tuners_and_a_trainer_share_a_database(start, tune, database):
    tuners = [tune("--json", "--budget", "20s", *ENDLESS) for _ in range(2)]
    for tuner in tuners:
        assert any("Tuning" in line for line in tuner.stderr)
    wait_for_trials(database, 1, *tuners)
    assert_trains_as_numpy_does(start("train.py", "20"), 20)
    results = [json.loads(finish(tuner)[0]) for tuner in tuners]
    assert len(tried(database)) >= max(result["total"]["tried"] for result in results)
    assert_trains_as_numpy_does(start("train.py", "20"), 20)
