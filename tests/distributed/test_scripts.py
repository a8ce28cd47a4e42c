import json
import os
import re
import subprocess
import sys

import pytest

from tests.distributed.conftest import REPOSITORY


def test_the_sharded_mlp_equals_one_process(mpiexec):
    job = mpiexec(3, "scripts/examples/train_sharded.py", "--steps", "20")
    assert job.returncode == 0, job.output
    assert "[84, 83, 83]" in job.stdout
    assert "plain function" not in job.output
    first, last = map(float, re.search(r"loss: (\S+) to (\S+)", job.stdout).groups())
    assert last < first - 0.5
    assert float(re.search(r"weights: (\S+)", job.stdout)[1]) < 1e-5


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="cores")
def test_the_benchmark_agrees_with_distributed_data_parallel(tmp_path):
    command = [sys.executable, "-m", "scripts.benchmark.ranks", "-w", "tiny", "--rounds", "1"]
    subprocess.run([*command, "--json", tmp_path / "ranks.json"], cwd=REPOSITORY, check=True)
    entries = json.loads((tmp_path / "ranks.json").read_text())["entries"]
    losses = {name: entry["losses"] for name, entry in entries.items()}
    assert losses["jtvm.jit on 2"] == pytest.approx(losses["torch on 2"], rel=1e-4)
    assert losses["jtvm.jit on 2"] != pytest.approx(losses["torch on 1"], rel=1e-4)
