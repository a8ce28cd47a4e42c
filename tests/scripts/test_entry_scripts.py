"""When `scripts/train` and `scripts/test` install, seen through a Python that only takes notes."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"

FAKE_PYTHON = """#!/usr/bin/env bash
case "$1 $2" in
    "-c "*) exit "${TOO_OLD:-0}" ;;
    "-m venv") rm -rf "$4" && mkdir -p "$4/bin" && cp "$0" "$4/bin/python" ;;
    "-m pip")
        if [[ $6 == pip ]]; then exec touch "$0.has-new-pip"; fi
        [[ -f $0.has-new-pip ]] && echo install && exit "${PIP_STATUS:-0}"
        ;;
    *) printf '%s\\n' "$PWD" "$@" ;;
esac
"""


@pytest.fixture
def checkout(tmp_path):
    checkout = tmp_path.resolve() / "a checkout"
    (checkout / "scripts").mkdir(parents=True)
    for name in ("environment.sh", "train", "test"):
        shutil.copy(SCRIPTS / name, checkout / "scripts")
    (checkout / "pyproject.toml").write_text("version = 1\n")
    (tmp_path / "python").write_text(FAKE_PYTHON)
    (tmp_path / "python").chmod(0o755)
    return checkout


def run(checkout, script, *arguments, **variables):
    return subprocess.run(
        [f"{checkout.name}/scripts/{script}", *arguments],
        cwd=checkout.parent,
        env=os.environ | {"PYTHON": str(checkout.parent / "python")} | variables,
        capture_output=True,
        text=True,
        check=False,
    )


def installs(checkout):
    finished = run(checkout, "test")
    assert finished.returncode == 0, finished.stderr
    return "install" in finished.stdout.splitlines()


def test_pytest_gets_the_arguments_and_runs_in_the_checkout(checkout):
    lines = run(checkout, "test", "-k", "a or b").stdout.splitlines()
    workers = ["-n", "auto", "--maxprocesses", "4"]
    assert lines == ["install", str(checkout), "-m", "pytest", *workers, "-k", "a or b"]


def test_training_runs_where_the_user_stands(checkout):
    lines = run(checkout, "train", "--data", "my data").stdout.splitlines()
    example = checkout / "scripts" / "examples" / "train_digits.py"
    assert lines == ["install", str(checkout.parent), str(example), "--data", "my data"]


def test_installs_again_only_when_the_project_file_changes(checkout):
    assert installs(checkout)
    assert not installs(checkout)
    (checkout / "pyproject.toml").write_text("version = 2\n")
    assert installs(checkout)


def test_installs_again_in_a_moved_checkout(checkout):
    assert installs(checkout)
    assert installs(checkout.rename(checkout.with_name("moved")))


def test_an_interrupted_install_stops_the_script_and_is_done_again(checkout):
    interrupted = run(checkout, "test", PIP_STATUS="130")
    assert (interrupted.returncode, interrupted.stdout) == (130, "install\n")
    assert installs(checkout)


def test_an_old_python_is_refused(checkout):
    finished = run(checkout, "train", TOO_OLD="1")
    assert finished.returncode == 1
    assert "needs Python 3.11" in finished.stderr
