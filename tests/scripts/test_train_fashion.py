import re
import sys

from scripts.examples import train_fashion
from tests.scripts.idx_files import write_data_set


def test_the_loss_falls_and_no_vars_pile_up(tmp_path, monkeypatch, capsys, nothing_pending):
    write_data_set(tmp_path, size=(28, 28))
    monkeypatch.setattr(sys, "argv", ["train", "--data", str(tmp_path), "--epochs", "4"])
    train_fashion.main()
    output = capsys.readouterr().out
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]
    live = [int(count) for count in re.findall(r"(\d+) live Vars", output)]
    assert len(losses) == 4
    assert losses[-1] < losses[0] / 2
    assert live[-1] <= live[1]
