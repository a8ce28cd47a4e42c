"""Unpacks the bundle on a GPU machine, and runs the chosen parts."""

import json
import os
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path

from scripts.bundle import parts
from scripts.bundle.building import FOLDER, MANIFEST, BundleError
from scripts.bundle.jobs import PASSED, Job, Result, Surroundings, run_jobs
from scripts.bundle.packing import unpack

# What the machine must have itself, by the name that it is imported under. `jtvm doctor` looks for
# NVIDIA's packages.
NEEDED = ("numpy", "ml_dtypes", "typing_extensions", "pytest", "torch")
SUMMARY = "summary.json"


@dataclass(frozen=True)
class Choices:
    parts: Sequence[str]
    out: Path
    seconds: float
    at_once: int
    tests: Sequence[str] = ()
    benchmark_arguments: Sequence[str] = ()


def unpacked_environment(checkout: Path) -> dict[str, str]:
    """The variables under which Python finds the checkout and the bundle's packages first."""
    folder = checkout / FOLDER
    try:
        manifest = json.loads((folder / MANIFEST).read_text())
    except FileNotFoundError:
        raise BundleError(
            f"{folder} has no bundle: make it with `python -m scripts.bundle build` where there is "
            "a network, and bring that folder along"
        ) from None
    version = "{}.{}".format(*sys.version_info)
    if manifest["python"] != version:
        raise BundleError(
            f"the bundle is for Python {manifest['python']}, and this is {version}: build it with "
            f"--python {version}"
        )
    if missing := [name for name in NEEDED if not find_spec(name)]:
        raise BundleError(f"this machine lacks {', '.join(missing)}, which no bundle has room for")
    site = unpack(folder / name for name in manifest["archives"])
    paths = [str(checkout), str(site), os.environ.get("PYTHONPATH")]
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "PYTHONUNBUFFERED": "1",
        # Those of the machine's other packages take seconds to load, in every process.
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }


class _Record:
    """The results so far, printed and saved as each comes."""

    def __init__(self, out: Path, around: Surroundings) -> None:
        self.out, self.around = out, around
        self.results: list[Result] = []

    def run(self, log_name: str, jobs: Sequence[Job], at_once: int = 1) -> None:
        for result in run_jobs(jobs, at_once, self.around, self.out / f"{log_name}.log"):
            self.results.append(result)
            print(f"{result.status:11} {result.seconds:4.0f} s  {result.name}: {result.last_line}")
            sys.stdout.flush()
            rows = [asdict(one) for one in self.results]
            (self.out / SUMMARY).write_text(json.dumps(rows, indent=2) + "\n")


def run(checkout: Path, choices: Choices) -> bool:
    """Whether all that was chosen has passed."""
    deadline, out = time.monotonic() + choices.seconds, choices.out.resolve()
    record = _Record(out, Surroundings(checkout, unpacked_environment(checkout), deadline))
    out.mkdir(parents=True, exist_ok=True)
    record.run(parts.DOCTOR, [parts.FIND_GPU])
    if record.results[0].status != PASSED:
        raise BundleError(f"jtvm found no GPU that it can use; see {out / parts.DOCTOR}.log")

    for part in dict.fromkeys(choices.parts):
        if part == parts.DOCTOR:
            record.run(part, parts.doctor_jobs())
        elif part == parts.TESTS:
            record.run(part, parts.jobs_of_tests(checkout, choices.tests), choices.at_once)
        elif part == parts.BENCHMARK:
            record.run(part, parts.benchmark_jobs(out, choices.benchmark_arguments))
        elif part == parts.LIBRARY:
            record.run(part, parts.library_jobs(choices.at_once))
        elif jobs := parts.sanitizer_jobs(choices.tests):
            record.run(part, jobs, choices.at_once)
        else:
            print(f"{part} is skipped: compute-sanitizer is not on the PATH")
    passed = sum(result.status == PASSED for result in record.results)
    print(f"{passed} of {len(record.results)} passed; the logs are in {out}")
    return passed == len(record.results)
