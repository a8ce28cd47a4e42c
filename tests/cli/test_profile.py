import json
import signal
import subprocess
import sys

import pytest

SCRIPT = """import sys, time
import numpy as np
import jtvm as jt
x, w = (jt.array(np.ones(shape, "float32")) for shape in [(8, 24), (24, 16)])
optimizer = jt.optim.SGD([w], 0.01)
for step in range(int(sys.argv[1])):
    y = x @ w
    optimizer.step(y.sqr().mean())
print("trained", flush=True)
open("model", "w").close()
time.sleep(len(sys.argv[2:]) * 60)
"""


@pytest.fixture(autouse=True)
def script(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)


def test_a_whole_run_as_a_table(jtvm, tmp_path):
    printed, header, *rows, summary = jtvm("profile", "train.py", 3).splitlines()
    assert printed == "trained"
    assert (tmp_path / "model").exists()
    assert "GFLOP/s" in header
    (forward,) = (row for row in rows if row.endswith("  train.py:7"))
    assert forward.split()[3] == "3"
    assert any(row.endswith("  train.py:7 (backward)") for row in rows)
    assert summary.endswith(f"of {len(rows)} kernels.")


def test_some_steps_as_json_with_a_trace(jtvm, tmp_path):
    words = "profile", "--json", "--steps", 4, "--trace", "trace.json", "train.py", 10**9
    result = json.loads(jtvm(*words))
    assert not (tmp_path / "model").exists()
    assert result["steps"] == 4
    assert {kernel["calls"] for kernel in result["kernels"]} == {4}
    (forward,) = (k for k in result["kernels"] if k["lines"] == [f"{tmp_path / 'train.py'}:7"])
    # The loss's gradient is fused in.
    assert forward["flops"] == pytest.approx(2 * 8 * 24 * 16, rel=0.1)
    rate = 4 * forward["flops"] / forward["seconds"] / 1e9
    assert forward["gflops_per_second"] == pytest.approx(rate)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len(events) == 4 * len(result["kernels"])
    assert sum(event["dur"] for event in events) == pytest.approx(result["seconds"] * 1e6)


def test_ctrl_c_gives_the_table_so_far(tmp_path):
    command = [sys.executable, "-m", "jtvm", "profile", str(tmp_path / "train.py"), "2", "sleep"]
    (tmp_path / "train.py").write_text(SCRIPT.replace('open("model", "w").close()', ""))
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "trained\n"
        process.send_signal(signal.SIGINT)
        assert "train.py:7 (backward)" in process.stdout.read()
    assert process.returncode == 130


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name a script"),
        (["missing.py"], "missing.py: no such script"),
        (["train.py"], "train.py:6 raised IndexError"),
        (["--steps", "0", "train.py"], "above 0"),
        (["--trace", "nowhere/trace.json", "train.py"], "cannot write the file nowhere/trace.json"),
        (["--trace", "train.py", "train.py"], "would overwrite the script"),
    ],
)
def test_mistakes(jtvm, words, message):
    assert message in jtvm.error("profile", *words)
