"""The bundle's logic, on wheels of a few bytes. Nothing is downloaded."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import time
import zipfile
from importlib import metadata

import pytest

from scripts.benchmark.process import REPOSITORY
from scripts.bundle import building, jobs, packing, parts, running
from scripts.bundle.building import FOLDER, BundleError, build
from scripts.bundle.jobs import Job, Surroundings, run_jobs
from scripts.bundle.running import Choices, run
from tests import conftest

PYTHON = "{}.{}".format(*sys.version_info)
WHEEL = {
    "carried/__init__.py": b"ANSWER = 42\n",
    "tvm_like/lib/large.so": bytes(range(256)) * 40,
    "tvm/src/unused.cc": b"int main() {}",
}


def python(program):
    return [sys.executable, "-c", program]


def write_wheel(folder, files):
    with zipfile.ZipFile(folder / "small-1.0-py3-none-any.whl", "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return folder / "small-1.0-py3-none-any.whl"


@pytest.fixture(autouse=True)
def _small_and_offline(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(packing, "LARGE_FILE_BYTES", 10_000)
    monkeypatch.setattr(building, "download", lambda _, __, folder: write_wheel(folder, WHEEL))


@pytest.fixture
def checkout(tmp_path):
    if not shutil.which("git"):
        pytest.skip("a bundle asks git for the checkout's files")
    folder = tmp_path / "checkout"
    (folder / "tests/cuda").mkdir(parents=True)
    for name in ("pyproject.toml", ".gitignore"):
        (folder / name).write_bytes((REPOSITORY / name).read_bytes())
    (folder / "link").symlink_to("tests")
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    return folder


def test_what_is_used_comes_back_byte_for_byte(tmp_path):
    site = packing.unpack(packing.pack([write_wheel(tmp_path, WHEEL)]))
    found = {str(p.relative_to(site)): p.read_bytes() for p in site.rglob("*") if p.is_file()}
    assert found == {name: content for name, content in WHEEL.items() if "unused" not in name}


def test_a_large_file_is_packed_once_whatever_else_changes(tmp_path, capsys):
    large, rest = packing.pack([write_wheel(tmp_path, WHEEL)])
    assert capsys.readouterr().out.count("Packing") == 2
    again, changed = packing.pack([write_wheel(tmp_path, WHEEL | {"carried/more.py": b""})])
    assert capsys.readouterr().out.count("Packing") == 1
    assert (again, changed == rest) == (large, False)


def test_the_carried_versions_are_the_projects_own():
    pinned = [line.split("==") for line in building.requirements(REPOSITORY) if "==" in line]
    assert dict(pinned) == {n: metadata.version(n) for n in ("apache-tvm", "apache-tvm-ffi")}


def test_the_limit_counts_the_checkout_and_a_failure_keeps_the_old_bundle(checkout, monkeypatch):
    build(checkout, "3.12")
    before = {path: path.read_bytes() for path in (checkout / FOLDER).iterdir()}
    own = sum(path.lstat().st_size for path in building.checkout_files(checkout))
    monkeypatch.setattr(building, "MOST_BYTES", own + sum(map(len, before.values())) + 10_000)
    (checkout / "build").mkdir()
    (checkout / "build/ignored.bin").write_bytes(bytes(50_000))
    (checkout / "data.bin").write_bytes(bytes(10_000))
    build(checkout, "3.12")
    (checkout / "data.bin").write_bytes(bytes(10_001))
    with pytest.raises(BundleError, match=r"is over .* largest file of the checkout is data\.bin"):
        build(checkout, "3.13")
    assert {path: path.read_bytes() for path in (checkout / FOLDER).iterdir()} == before


def test_one_file_can_hold_it_all(checkout, tmp_path):
    build(checkout, PYTHON, tmp_path / "all.tar.gz")
    with tarfile.open(tmp_path / "all.tar.gz") as whole:
        whole.extractall(tmp_path / "there", filter="data")
    there = tmp_path / "there/jtvm"
    assert (there / "link").is_symlink()
    environment = running.unpacked_environment(there)
    assert subprocess.call(python("import carried"), env=environment) == 0


def test_a_bundle_that_cannot_run_here_says_why(checkout, monkeypatch):
    with pytest.raises(BundleError, match=r"has no bundle: make it with .* build"):
        running.unpacked_environment(checkout)
    build(checkout, "3.99")
    with pytest.raises(BundleError, match=f"for Python 3.99, .* --python {PYTHON}"):
        running.unpacked_environment(checkout)
    build(checkout, PYTHON)
    monkeypatch.setattr(running, "NEEDED", ("numpy", "no_such_package"))
    with pytest.raises(BundleError, match="lacks no_such_package,"):
        running.unpacked_environment(checkout)


def test_a_run_goes_on_after_a_file_has_crashed(checkout, tmp_path, monkeypatch):
    tests = checkout / "tests/cuda"
    (tests / "test_a.py").write_text("import os\ndef test_fault(): os._exit(7)")
    (tests / "test_b.py").write_text("import carried\ndef test_it(): assert carried.ANSWER == 42")
    build(checkout, PYTHON)
    monkeypatch.setattr(parts, "FIND_GPU", Job("gpu", python("print('A GPU')")))
    out = tmp_path / "out"
    assert not run(checkout, Choices([parts.TESTS], out, 100, at_once=2))
    summary = {row["name"]: row for row in json.loads((out / "summary.json").read_text())}
    assert {name: row["status"] for name, row in summary.items()} == {
        "gpu": "passed",
        "tests/cuda/test_a.py": "failed",
        "tests/cuda/test_b.py": "passed",
    }
    assert summary["gpu"]["last_line"] == "A GPU"
    assert "test_a.py::test_fault" in (out / "tests.log").read_text()
    assert run(checkout, Choices([parts.TESTS], out, 100, 1, tests=["tests/cuda/test_b.py"]))


def test_with_no_gpu_nothing_runs(checkout, tmp_path, monkeypatch):
    build(checkout, PYTHON)
    monkeypatch.setattr(parts, "FIND_GPU", Job("gpu", python("raise SystemExit('no driver')")))
    with pytest.raises(BundleError, match="found no GPU"):
        run(checkout, Choices(parts.PARTS, tmp_path / "out", 100, 1))
    assert sorted(p.name for p in (tmp_path / "out").iterdir()) == ["doctor.log", "summary.json"]


@pytest.mark.parametrize("at_once", [1, 2])
def test_the_deadline_ends_jobs_and_their_children_and_keeps_the_output(tmp_path, at_once):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    hang = Job("hang", ["sh", "-c", "exec 3>pipe; sleep 600 & echo began$((6 * 7)); wait"])
    around = Surroundings(tmp_path, dict(os.environ), time.monotonic() + 1.5)
    log = tmp_path / "log"
    results = list(run_jobs([hang] * at_once + [Job("late", ["true"])], at_once, around, log))
    assert sorted(r.status for r in results) == ["not run"] + ["out of time"] * at_once
    assert log.read_text().count("began42") == at_once
    os.set_blocking(reader, True)
    assert os.read(reader, 1) == b"", "it ends when the last process that holds the pipe has"
    os.close(reader)


def test_a_flood_of_output_is_cut_in_the_middle(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "KEPT_BYTES", 200)
    flood = Job("flood", ["seq", "100000"])
    around, log = Surroundings(tmp_path, dict(os.environ), float("inf")), tmp_path / "log"
    assert [r.last_line for r in run_jobs([flood] * 2, 2, around, log)] == ["100000"] * 2
    text = log.read_text()
    assert len(text) < 1000
    assert [text.count(part) for part in ("\n1\n2\n", "left out", "99999\n100000")] == [2] * 3


def test_the_sanitized_tests_exist_and_need_the_sanitizer(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert parts.sanitizer_jobs(()) == []
    (tmp_path / "compute-sanitizer").touch(0o700)
    found = parts.sanitizer_jobs(())
    assert len(found) == len(parts.SANITIZED) * len(parts.SANITIZER_TOOLS)
    assert all((REPOSITORY / job.command[-1]).is_file() for job in found)


def test_the_librarys_part_has_all_that_is_written_for_any_device():
    assert set(parts.FOR_ANY_DEVICE) == conftest._FOR_ANY_DEVICE


def test_the_command_needs_only_pythons_own_library():
    command = [sys.executable, "-S", "-m", "scripts.bundle", "run", "--minutes", "0"]
    process = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=False)
    assert "--minutes: '0' is not a number above 0" in process.stderr
