"""`jtvm profile` of a workload's training step. This file is also the script that it runs."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts.benchmark.contenders import JTVM, Contender, endless_steps
from scripts.benchmark.process import REPOSITORY
from scripts.benchmark.training import Caches, Entry
from scripts.benchmark.workloads import Workload, workload_from

PROFILED_STEPS = 5


def kernel_profile(workload: Workload, caches: Caches) -> tuple[str, bool]:
    """What the command printed, and whether it succeeded."""
    command = [sys.executable, "-m", "jtvm", "profile", "--steps", str(PROFILED_STEPS), __file__]
    with tempfile.TemporaryDirectory() as folder:
        environment = Entry(workload, Contender(JTVM), Path(folder), caches).environment
        paths = filter(None, [str(REPOSITORY), environment.get("PYTHONPATH")])
        process = subprocess.run(
            [*command, json.dumps(workload.to_json())],
            cwd=REPOSITORY,
            env=environment | {"PYTHONPATH": os.pathsep.join(paths)},
            capture_output=True,
            text=True,
            check=False,
        )
    return process.stdout + process.stderr, process.returncode == 0


def train_until_stopped(workload: Workload) -> None:
    step = endless_steps(Contender(JTVM).trainer(workload), workload)
    while True:
        step()


if __name__ == "__main__":
    train_until_stopped(workload_from(*json.loads(sys.argv[1])))
