"""The commands that a run on a GPU machine is made of."""

import shutil
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from scripts.bundle.jobs import Job

PARTS = ("doctor", "tests", "benchmark", "library", "sanitizer")
DOCTOR, TESTS, BENCHMARK, LIBRARY, SANITIZER = PARTS
# The tests in `tests` that are written for any device, and run on a GPU under `--use-cuda`.
FOR_ANY_DEVICE = ("init", "models", "nn", "ops", "optim", "replay", "table", "var", "test_cases.py")
TESTS_FOLDER = "tests/cuda"
# The tests of the kernels whose threads work together.
SANITIZED = (
    *("test_reductions.py", "test_ordering.py", "test_scatter_template.py"),
    *("test_transpose_template.py", "test_contraction_template.py"),
)
SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck")
# A file that hangs must not take all the time there is.
SECONDS_PER_FILE = 300

# The tests would pass without a GPU too, on the stand-in. So a run begins with this.
FIND_GPU = Job(
    "gpu",
    [sys.executable, "-c", "from jtvm.backends.cuda.gpu import gpu_at; print(gpu_at(0).name)"],
)


def doctor_jobs() -> list[Job]:
    return [Job(DOCTOR, [sys.executable, "-m", "jtvm", "doctor"], SECONDS_PER_FILE)]


def _pytest(*arguments: str) -> list[str]:
    """A test's name is printed before it runs, which tells where a process has died or hung."""
    options = ["--verbose", "--tb=short", "-rfEs", "--durations=3", "-p", "no:cacheprovider"]
    return [sys.executable, "-m", "pytest", *options, *arguments]


def jobs_of_tests(checkout: Path, chosen: Sequence[str]) -> list[Job]:
    """A process for each file, since a fault on the GPU ends CUDA for its process."""
    files = sorted((checkout / TESTS_FOLDER).rglob("test_*.py"))
    tests = chosen or [str(file.relative_to(checkout)) for file in files]
    return [Job(test, _pytest(test), SECONDS_PER_FILE) for test in tests]


def library_jobs(at_once: int) -> list[Job]:
    """Its many small files share processes, if pytest-xdist is there to start them."""
    shared = ["-p", "xdist.plugin", "-n", str(at_once)] if find_spec("xdist") else []
    tests = (f"tests/{name}" for name in FOR_ANY_DEVICE)
    return [Job(LIBRARY, _pytest("--use-cuda", *shared, *tests))]


def sanitizer_jobs(chosen: Sequence[str]) -> list[Job]:
    """Empty if compute-sanitizer is not installed."""
    sanitizer = shutil.which("compute-sanitizer")
    if not sanitizer:
        return []
    # jtvm checks the driver's statuses itself, and some tests ask for errors.
    options = ["--error-exitcode", "1", "--report-api-errors", "no", "--print-limit", "20"]
    tests = chosen or [f"{TESTS_FOLDER}/{name}" for name in SANITIZED]
    return [
        Job(
            f"{tool} {test}",
            [sanitizer, "--tool", tool, *options, *_pytest(test)],
            SECONDS_PER_FILE,
        )
        for tool in SANITIZER_TOOLS
        for test in tests
    ]


def benchmark_jobs(out: Path, arguments: Sequence[str]) -> list[Job]:
    command = [sys.executable, "-m", "scripts.benchmark", "--device", "cuda"]
    return [Job(BENCHMARK, [*command, "--json", str(out / "benchmark.json"), *arguments])]
