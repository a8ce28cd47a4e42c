"""What of the GPU benchmark needs no GPU. `tests/cuda/test_benchmark.py` runs the command."""

import sys
from dataclasses import replace

import numpy as np
import pytest

from scripts.benchmark import __main__ as command
from scripts.benchmark import gpu
from scripts.benchmark.agreement import (
    CHECKED_STEPS,
    Outcome,
    compare,
    initial_state,
    tolerance_for,
)
from scripts.benchmark.contenders import COMPILED, EAGER, GRAPHED, JIT, JTVM, Contender
from scripts.benchmark.summary import targets_table
from scripts.benchmark.timing import Timing
from scripts.benchmark.training import TrainingResult
from scripts.benchmark.workloads import MOMENTUM, WORKLOADS, Setup

HALF_NORM = replace(WORKLOADS["norm"], batch_size=2, setup=Setup(dtype="bfloat16"))


def train(framework):
    trainer = Contender(framework).trainer(HALF_NORM)
    batches = (trainer.upload(HALF_NORM.batch(step)) for step in range(CHECKED_STEPS))
    return Outcome([trainer.step(*batch) for batch in batches], dict(trainer.weights()))


def test_in_bfloat16_a_wrong_gradient_shows_though_no_weight_moves():
    own, peer, initial = train(JTVM), train(EAGER), initial_state(HALF_NORM)
    assert compare(own, peer, initial, tolerance_for(HALF_NORM)).agrees
    assert np.array_equal(peer.weights["group_norm.weight"], initial["group_norm.weight"])
    own.weights[f"group_norm.weight{MOMENTUM}"] *= 0.5
    assert not compare(own, peer, initial, tolerance_for(HALF_NORM)).agrees


@pytest.mark.parametrize("name", WORKLOADS)
def test_no_tolerance_passes_a_tensor_that_was_never_updated(name):
    for setup in (Setup("cuda"), Setup("cuda", "bfloat16"), Setup("cuda", allows_tf32=True)):
        assert tolerance_for(replace(WORKLOADS[name], setup=setup)).weight < 1
    assert gpu.BATCH_SIZES[name] > WORKLOADS[name].batch_size


def test_each_peer_counts_at_its_best():
    seconds = {
        Contender(JTVM): 10,
        Contender(JIT): 8,
        Contender(EAGER): 20,
        Contender(EAGER, channels_last=True): 11,
        Contender(COMPILED): 9,
        Contender(GRAPHED, channels_last=True): 7.2,
    }
    results = [TrainingResult(c, Timing(s, s, s, 2), None, 0, [], None) for c, s in seconds.items()]
    *_, row = targets_table(gpu.TARGETS, {"gpt": results})
    assert " ".join(row.split()) == "gpt 1.38x 0.90x MISSED 1.10x MISSED 0.72x MISSED"


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ("--tf32", "--tf32 needs --device cuda"),
        ("--batch-size 3", "--batch-size needs --device cuda"),
        ("--device cuda -w gpt matmul", "matmul runs on the CPU alone"),
        ("--device cuda -p jax", "jax runs on the CPU alone"),
    ],
)
def test_options_for_the_other_device_are_refused(arguments, error, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["benchmark", *arguments.split()])
    with pytest.raises(SystemExit):
        command.main()
    assert error in capsys.readouterr().err


def test_with_no_gpu_it_says_what_is_missing(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(SystemExit, match=r"driver|GPU"):
        gpu.name_of_gpu()
