import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import jtvm as jt

REPOSITORY = Path(jt.__file__).parents[1]


@pytest.fixture(scope="session")
def mpiexec():
    """Runs Python with these arguments on so many ranks. The result also says when it `ended`."""
    beside_python = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    launcher = shutil.which("mpiexec", path=beside_python)
    assert launcher, 'the tests need mpiexec: pip install ".[test]"'
    inherited = {name: value for name, value in os.environ.items() if name != "JTVM_NUM_THREADS"}

    def run(ranks, *arguments, **variables):
        process = subprocess.run(
            [launcher, "-n", str(ranks), sys.executable, *map(str, arguments)],
            cwd=REPOSITORY,
            env=inherited | {name: str(value) for name, value in variables.items()},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=400,
            check=False,
        )
        process.ended, process.output = time.time(), process.stdout + process.stderr
        return process

    return run


@pytest.fixture
def run_ranks(mpiexec):
    """Runs the text of a program on so many ranks."""

    def run(ranks, program, **variables):
        return mpiexec(ranks, "-c", textwrap.dedent(program), **variables)

    return run
