import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from scripts.examples import train_fashion
from tests.scripts.idx_files import write_data_set


def test_the_loss_falls_and_no_vars_pile_up(tmp_path, monkeypatch, capsys, nothing_pending):
    write_data_set(tmp_path, size=(28, 28))
    monkeypatch.setattr(sys, "argv", ["train", "--data", str(tmp_path), "--epochs", "4"])
    train_fashion.main()
    output = capsys.readouterr().out
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]
    live = [int(count) for count in re.findall(r"(\d+) live Vars", output)]
    assert len(losses) == 16
    assert losses[-1] < losses[0] / 2
    assert live[-1] <= live[4]


def test_pytorch_follows_the_same_curve(tmp_path):
    write_data_set(tmp_path, size=(28, 28))
    script = Path(train_fashion.__file__).with_name("compare_fashion.py")
    command = [sys.executable, script, "--data", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    rows = re.findall(r"^loss, \d+ to \d+ +(\S+) +(\S+)$", done.stdout, re.MULTILINE)
    own, peer = np.array(rows, float).T
    assert len(own) == 8
    np.testing.assert_allclose(own, peer, rtol=0.02, atol=2e-3)
