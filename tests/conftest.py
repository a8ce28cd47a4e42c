import gc
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import jtvm as jt
from jtvm.interrupts import handle_interrupts
from jtvm.settings import Flags

_FOR_ANY_DEVICE = {
    "init",
    "models",
    "nn",
    "ops",
    "optim",
    "replay",
    "table",
    "var",
    "test_cases.py",
}

pytest.register_assert_rewrite(
    "tests.kernels", "tests.compiler.random_graphs", "tests.schedules.operators", "tests.table.row"
)


def pytest_addoption(parser):
    parser.addoption(
        "--full", action="store_true", help="run every operator and huge tensors, and fuzz longer"
    )
    parser.addoption(
        "--use-cuda", action="store_true", help="run the library's own tests under use_cuda=1"
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("--use-cuda"):
        items[:] = [item for item in items if _is_for_any_device(item)]


def _is_for_any_device(item):
    part = item.path.relative_to(Path(__file__).parent).parts[0]
    return part in _FOR_ANY_DEVICE and not item.get_closest_marker("cpu_only")


@pytest.fixture(autouse=True)
def _device(request):
    if not request.config.getoption("--use-cuda"):
        yield
        return
    from tests.cuda.machine import working_cuda

    with working_cuda(), jt.flag_scope(use_cuda=1):
        yield


@pytest.fixture(scope="session", autouse=True)
def _no_schedule_database(tmp_path_factory):
    """What the developer has tuned does not change which schedules the tests see."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JTVM_DB", str(tmp_path_factory.mktemp("database") / "schedules.db"))
        yield


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_is_heard():
    """A shell that runs the tests in the background has them and their children ignore it."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        handle_interrupts()


@pytest.fixture(autouse=True)
def _fixed_shapes(monkeypatch):
    """A test that goes through many sizes means the kernels of each. See `tests/shapes`."""
    monkeypatch.setattr(Flags, "symbolic_shapes", 0)


@pytest.fixture
def nothing_pending():
    """What earlier tests left behind neither joins this test's syncs nor is freed during it."""
    gc.collect()
    jt.sync_all()
    # The libraries and caches that survive would cost each later collection a second.
    gc.freeze()


@pytest.fixture(scope="session")
def run_python():
    """Runs a program in a process of its own, with more environment variables. It must succeed."""
    inherited = {name: value for name, value in os.environ.items() if name != "JTVM_NUM_THREADS"}

    def run(program, **variables):
        process = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(program)],
            cwd=Path(jt.__file__).parents[1],
            env=inherited | {name: str(value) for name, value in variables.items()},
            capture_output=True,
            text=True,
            timeout=180,
            check=False,
        )
        assert process.returncode == 0, process.stderr
        return process

    return run
