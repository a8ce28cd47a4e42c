import textwrap

import numpy as np
import pytest

import jtvm as jt
from jtvm.errors import ArgumentError, ScriptError
from jtvm.runtime.collecting import collect_from_script, collect_from_step

PRELUDE = """
import atexit, itertools, pathlib, sys
import numpy as np
import jtvm as jt
here = pathlib.Path(__file__).parent
w = jt.randn(24, 16)
def batch():
    return jt.array(np.ones((8, 24), "float32"))
def loss():
    return (batch() @ w).sqr().mean()
"""


@pytest.fixture
def script(tmp_path):
    def write(body, prelude=PRELUDE):
        path = tmp_path / "train.py"
        path.write_text(prelude + textwrap.dedent(body))
        return path

    return write


def operators(tasks):
    return {getattr(value, "op", None) for task in tasks for value in task.use.kernel.values}


def calls_of_products(tasks):
    return sum(task.calls for task in tasks if task.use.kernel.contraction)


def test_a_script_runs_as_main_and_cannot_outlive_its_stop(script, tmp_path, capfd):
    (tmp_path / "neighbour.py").write_text("LR = 0.01")
    path = script("""
        import neighbour
        print(__name__, sys.argv[1:])
        for _ in range(20):
            (w.sin() * 2).sync()
        optimizer = jt.optim.SGD([w], neighbour.LR)
        atexit.register(print, "at exit")
        try:
            while True:
                try:
                    optimizer.step(loss())
                    with open(here / "log", "a") as log:
                        log.write(".")
                except BaseException:
                    pass
        finally:
            print("finally")
    """)
    tasks = collect_from_script(path, ["--lr", "a b"], steps=3)
    assert capfd.readouterr() == ("", "__main__ ['--lr', 'a b']\n")
    # Two steps warm up, and the stop comes within the fifth.
    assert (tmp_path / "log").read_text() == "...."
    assert calls_of_products(tasks) == 2
    assert operators(tasks).isdisjoint({"philox", "sin"})
    assert all(task.calls == 1 and task.seconds > 0 for task in tasks)


@pytest.mark.parametrize(
    "save",
    [
        "np.save(here / 'model.npy', w.numpy())",
        "import tempfile; pathlib.Path(tempfile.mkstemp(dir=here)[1]).replace(here / 'model.npy')",
    ],
)
def test_a_checkpoint_is_not_overwritten(script, tmp_path, save):
    (tmp_path / "model.npy").write_text("a week of training")
    path = script(f"""
        (here / "config").write_text("before training")
        optimizer = jt.optim.SGD([w], 0.01)
        while True:
            optimizer.step(loss())
            {save}
    """)
    tasks = collect_from_script(path)
    assert (tmp_path / "model.npy").read_text() == "a week of training"
    assert (tmp_path / "config").exists()
    assert calls_of_products(tasks) == 2
    assert "philox" not in operators(tasks)


def test_gathered_gradients_belong_to_one_step(script):
    path = script("""
        optimizer = jt.optim.SGD([w], 0.01)
        while True:
            for _ in range(7):
                optimizer.backward(loss())
            optimizer.step()
    """)
    assert calls_of_products(collect_from_script(path, steps=2)) == 14


def test_two_optimizers_and_changing_sizes_make_one_step(script):
    path = script("""
        v = jt.randn(16, 24)
        first, second = jt.optim.SGD([w], 0.01), jt.optim.SGD([v], 0.01)
        for rows in itertools.cycle([8, 12]):
            first.step(loss())
            second.step((jt.array(np.ones((rows, 16), "float32")) @ v).sqr().mean())
    """)
    tasks = collect_from_script(path, steps=4)
    calls = sorted(task.calls for task in tasks if task.use.kernel.contraction)
    assert calls == [0.5, 0.5, 0.5, 0.5, 1, 1]


@pytest.mark.parametrize(
    ("body", "products"),
    [
        ("while True: w.update(w - 0.01 * jt.grad(loss(), w)); w.sync()", 2),
        ("while True: (batch() @ w).numpy()", 1),
        ("for _ in range(3): (batch() @ w).numpy()\nsys.exit(0)", 1),
        ("(batch() @ w).numpy()", 1),
    ],
)
def test_scripts_without_an_optimizer(script, body, products):
    tasks = collect_from_script(script(body), patience=0.1)
    assert calls_of_products(tasks) == products
    assert "philox" not in operators(tasks)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x = 1\nraise KeyError('data')", r"train.py:2 raised KeyError: 'data'"),
        ("import sys; sys.exit('no data')", "train.py exited with 'no data'"),
        ("import os; os.kill(os.getpid(), 9)", "train.py was killed by signal 9"),
        ("x = (", "raised SyntaxError"),
        ("x = 1", "train.py ran no kernel"),
    ],
)
def test_a_failed_script_is_a_clear_error(script, body, message):
    with pytest.raises(ScriptError, match=message):
        collect_from_script(script(body, prelude=""))


def test_bad_arguments(tmp_path):
    with pytest.raises(ScriptError, match="no such script"):
        collect_from_script(tmp_path / "missing.py")
    with pytest.raises(ArgumentError, match="steps must be"):
        collect_from_step(lambda: None, steps=0)


@pytest.mark.usefixtures("nothing_pending")
def test_a_function_is_a_step():
    w, x = jt.randn(24, 16), jt.array(np.ones((8, 24), "float32"))
    tasks = collect_from_step(lambda: [(x @ w).sync(), x @ w], steps=3)
    assert [(task.calls, bool(task.use.kernel.contraction)) for task in tasks] == [(2, True)]
    with pytest.raises(ScriptError, match="ran no kernel"):
        collect_from_step(lambda: None)
