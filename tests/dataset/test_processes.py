import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import time
from jtvm.dataset import DataLoader

for batch in DataLoader(range(1000), 1, num_workers=2, keep_numpy_array=True):
    if batch == 3:
        print("running", flush=True)
        time.sleep(60)
"""


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)]
)
def test_workers_end_quietly_with_their_parent(send, number):
    with subprocess.Popen(
        [sys.executable, "-c", PROGRAM],
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        assert process.stdout.readline() == "running\n"
        send(process.pid, number)
        # The workers hold these pipes too, so this returns only once all have ended.
        _, errors = process.communicate(timeout=30)
    assert process.returncode == -number
    assert errors.count("Traceback") == (number == signal.SIGINT)
