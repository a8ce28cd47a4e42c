import re
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts/examples/cost_volume.py"


def test_it_is_checked_tuned_and_timed():
    options = ["--height", "12", "--width", "16", "--budget", "1s", "--rounds", "1"]
    process = subprocess.run(
        [sys.executable, SCRIPT, *options], capture_output=True, text=True, timeout=180, check=False
    )
    assert process.returncode == 0, process.stderr
    assert "stencil[" in process.stdout
    assert "the best match is at (2, -3)" in process.stdout
    assert len(re.findall(r"(jtvm|PyTorch by \w+) +[\d.]+ ms", process.stdout)) == 4
