import gc
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import jtvm as jt
from jtvm.settings import Flags

pytest.register_assert_rewrite(
    "tests.kernels", "tests.compiler.random_graphs", "tests.schedules.operators"
)


@pytest.fixture(scope="session", autouse=True)
def _no_schedule_database(tmp_path_factory):
    """What the developer has tuned does not change which schedules the tests see."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JTVM_DB", str(tmp_path_factory.mktemp("database") / "schedules.db"))
        yield


@pytest.fixture(autouse=True)
def _fixed_shapes(monkeypatch):
    """A test that goes through many sizes means the kernels of each. See `tests/shapes`."""
    monkeypatch.setattr(Flags, "symbolic_shapes", 0)


@pytest.fixture
def nothing_pending():
    """What earlier tests left behind neither joins this test's syncs nor is freed during it."""
    gc.collect()
    jt.sync_all()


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
