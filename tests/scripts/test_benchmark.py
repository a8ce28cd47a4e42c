import json
import os
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from scripts.benchmark import __main__ as command
from scripts.benchmark import agreement, contenders, layouts, workloads
from scripts.benchmark.agreement import CHECKED_STEPS, TOLERANCES, Outcome, Tolerance, compare
from scripts.benchmark.contenders import Contender
from scripts.benchmark.process import Worker, WorkerError
from scripts.benchmark.timing import Schedule, Timing
from scripts.benchmark.training import TrainingResult
from scripts.benchmark.workloads import WORKLOADS

MLP = WORKLOADS["mlp"]
LOOSEST = Tolerance(
    loss=max(tolerance.loss for tolerance in TOLERANCES.values()),
    weight=max(tolerance.weight for tolerance in TOLERANCES.values()),
)


def train_mlp(framework):
    trainer = Contender(framework).trainer(MLP)
    losses = [trainer.step(*trainer.upload(MLP.batch(step))) for step in range(CHECKED_STEPS)]
    return Outcome(losses, dict(trainer.weights()))


@pytest.fixture(scope="module")
def reference():
    return train_mlp("torch")


@pytest.fixture
def run_command(monkeypatch, tmp_path):
    def run(*arguments):
        results = tmp_path / "results.json"
        monkeypatch.setattr(command, "QUICK", Schedule(rounds=1, round_seconds=0.01))
        monkeypatch.setattr(sys, "argv", ["benchmark", "--json", str(results), *arguments])
        return command.main(), json.loads(results.read_text())

    return run


@pytest.mark.parametrize("framework", ["jtvm", "torch"])
@pytest.mark.parametrize("workload", WORKLOADS.values(), ids=WORKLOADS)
def test_models_load_exactly_the_workloads_weights(workload, framework):
    expected = workload.weights()
    loaded = dict(Contender(framework).trainer(workload).weights())
    assert {name for name in loaded if not name.endswith("num_batches_tracked")} == set(expected)
    for name, values in expected.items():
        assert np.array_equal(loaded[name], values), name


def test_resnet18_has_the_size_of_the_published_network():
    weights = WORKLOADS["resnet18"].weights()
    parameters = sum(values.size for name, values in weights.items() if "running" not in name)
    assert parameters == 11_689_512 - 990 * 513  # less 990 of ImageNet's classes


def test_jtvm_agrees_with_pytorch(reference):
    assert compare(train_mlp("jtvm"), reference, MLP.weights(), TOLERANCES["mlp"]).agrees


@pytest.mark.parametrize(("setting", "value"), [("SGD_LR", 0.0102), ("SGD_MOMENTUM", 0.89)])
def test_a_slightly_different_optimizer_disagrees(reference, monkeypatch, setting, value):
    monkeypatch.setattr(workloads, setting, value)
    assert not compare(train_mlp("torch"), reference, MLP.weights(), TOLERANCES["mlp"]).agrees


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda start, end: start, id="never updated"),
        pytest.param(lambda start, end: end * np.nan, id="nan"),
        pytest.param(lambda start, end: end[None], id="misshapen"),
        pytest.param(lambda start, end: None, id="missing"),
    ],
)
def test_one_bad_tensor_disagrees_under_any_tolerance(reference, spoil):
    initial = MLP.weights()
    weights = reference.weights | {"2.bias": spoil(initial["2.bias"], reference.weights["2.bias"])}
    result = compare(replace(reference, weights=weights), reference, initial, LOOSEST)
    assert (result.agrees, result.worst_weight) == (False, "2.bias")


@pytest.mark.parametrize("factor", [1.001, np.nan])
def test_one_bad_loss_disagrees_under_any_tolerance(reference, factor):
    losses = [*reference.losses[:-1], reference.losses[-1] * factor]
    assert not compare(replace(reference, losses=losses), reference, MLP.weights(), LOOSEST).agrees


def test_a_worker_that_dies_is_an_error():
    with (
        closing(Worker("doomed", "scripts.benchmark.training_worker", dict(os.environ))) as worker,
        pytest.raises(WorkerError, match="doomed ended with status 1 in start"),
    ):
        worker.call("start", ["no such workload", 1], "torch", False)


def test_the_command_measures_and_skips_absent_peers(run_command, monkeypatch, capsys):
    monkeypatch.setattr(contenders, "is_installed", lambda peer: peer != "jax")
    status, results = run_command("-s", "-w", "tiny", "matmul", "-p", "torch", "jax")
    assert status == 0
    plain, jit, peer = results["tiny"]
    assert plain["agreement"]["agrees"]
    assert jit["agreement"]["agrees"]
    assert peer["step"]["median"] > 0
    assert [product["library"] for product in results["matmul"]] == ["jtvm", "numpy"]
    printed = capsys.readouterr().out
    assert "jax is skipped" in printed
    assert "x torch" in printed
    assert "geometric mean of jit against the fastest of torch," in printed


def test_only_a_clearly_slower_layout_is_remembered_and_only_for_its_machine():
    seconds = dict(
        zip(contenders.contenders_for(["torch", "jax"], True), [2, 1, 1, 1.1], strict=True)
    )
    results = [TrainingResult(c, Timing(s, s, s, 2), None, 0, [], None) for c, s in seconds.items()]
    layouts.note_slower({"cores": 2}, "unet", results)
    slower = [one for one in seconds if layouts.was_slower({"cores": 2}, "unet", one)]
    assert slower == [Contender("torch")]
    assert not layouts.was_slower({"cores": 4}, "unet", Contender("torch"))


def test_the_command_fails_on_a_disagreement(run_command, monkeypatch, capsys):
    monkeypatch.setitem(agreement.TOLERANCES, "tiny", Tolerance(loss=-1, weight=-1))
    status, _ = run_command("-q", "-w", "tiny", "-p", "torch")
    assert status == 1
    printed = capsys.readouterr().out
    assert "jtvm DISAGREES" in printed
    assert "jtvm.jit DISAGREES" in printed
