"""`python -m scripts.benchmark --device cuda`, at a tiny size and with PyTorch on the CPU."""

import json
import sys

import pytest

from scripts.benchmark import __main__ as command
from scripts.benchmark import gpu as on_gpu
from scripts.benchmark import machine
from scripts.benchmark.timing import Schedule


@pytest.fixture
def run_command(gpu, monkeypatch, tmp_path):
    monkeypatch.setattr(machine, "kept_caches", lambda: tmp_path)
    monkeypatch.setattr(on_gpu, "SCHEDULE", Schedule(rounds=1, round_seconds=0.01))

    def run(*arguments):
        results = tmp_path / "results.json"
        usual = ["--device", "cuda", "-w", "tiny", "--batch-size", "40", "--json", str(results)]
        monkeypatch.setattr(sys, "argv", ["benchmark", *usual, *arguments])
        return command.main(), json.loads(results.read_text())

    return run


def test_it_agrees_with_pytorch_and_saves_a_profile(run_command, tmp_path, capsys):
    status, record = run_command("--dtypes", "bfloat16", "-p", "torch", "--peers-on-cpu")
    assert (status, record["failed"]) == (0, [])
    assert record["machine"]["gpu"]
    plain, jit, _ = record["tiny bfloat16"]["results"]
    assert plain["agreement"]["agrees"]
    assert jit["agreement"]["agrees"]
    assert 0 < plain["peak_bytes"] < 2**27
    assert "cuda_reduction" in (tmp_path / "results.profile.txt").read_text()
    assert "the targets do not apply" in capsys.readouterr().out


def test_a_contender_that_dies_costs_the_others_nothing(run_command, monkeypatch):
    monkeypatch.setattr(on_gpu, "OWN", ("jtvm.jit", "broken"))
    monkeypatch.setattr(on_gpu, "describe_machine", lambda *_, **more: more)
    status, record = run_command("--dtypes", "float32", "-p")
    assert status == 1
    assert record["failed"] == ["tiny float32: broken ended with status 1 in start"]
    (jit,) = record["tiny float32"]["results"]
    assert jit["step"]["median"] > 0
