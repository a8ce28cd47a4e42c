"""The benchmarks of inference, scaling and operators, and the chart, at tiny sizes."""

import json
import sys
from dataclasses import asdict, replace
from xml.etree import ElementTree

import numpy as np
import pytest

from scripts.benchmark import chart, scaling, timing
from scripts.benchmark.agreement import Agreement, largest_error
from scripts.benchmark.contenders import Contender
from scripts.benchmark.inference import __main__ as inference
from scripts.benchmark.inference import networks
from scripts.benchmark.inference.worker import InferenceWorker
from scripts.benchmark.operators import __main__ as operators
from scripts.benchmark.operators import in_numpy, in_torch
from scripts.benchmark.operators.cases import CASES, FORWARD
from scripts.benchmark.scaling_worker import ScalingWorker
from scripts.benchmark.summary import summary
from scripts.benchmark.timing import Timing
from scripts.benchmark.training import FirstStep, TrainingResult


class InThisProcess:
    """A worker without the seconds that a process takes to import its framework."""

    def __init__(self, stack, name, module, environment):
        self.server = {
            "scripts.benchmark.inference.worker": InferenceWorker,
            "scripts.benchmark.scaling_worker": ScalingWorker,
        }[module]()

    def call(self, method, *arguments):
        return json.loads(json.dumps(getattr(self.server, method)(*arguments)))


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.setattr(timing, "SETTLE_SECONDS", 0)
    for module in (inference, scaling):
        monkeypatch.setattr(module, "ROUND_SECONDS", 0)
        monkeypatch.setattr(module, "start_worker", InThisProcess)

    def run(module, *arguments):
        results = tmp_path / "results.json"
        monkeypatch.setattr(sys, "argv", ["", *arguments, "--rounds=1", f"--json={results}"])
        return module.main(), json.loads(results.read_text())

    return run


def taking(seconds):
    return Timing(seconds, seconds, seconds, 2)


def test_inference(run):
    status, results = run(inference, "-n", "resnet18", "-b", "1", "--size=16", "-p", "torch")
    assert status == 0
    rows = results["resnet18, batch 1"]
    assert [row["contender"]["framework"] for row in rows] == ["jtvm", "jtvm.jit", "torch", "torch"]
    assert 0 < rows[1]["error"] <= inference.TOLERANCE


@pytest.mark.parametrize(("network", "size"), [("resnet18", 11_689_512), ("resnet50", 25_557_032)])
def test_the_networks_have_their_published_sizes(network, size):
    weights = networks.weights(network)
    assert sum(values.size for name, values in weights.items() if "running" not in name) == size


def test_scaling(run, capsys):
    status, results = run(scaling, "-w", "mlp", "--factor=2")
    assert status == 0
    assert [(row["batch"], row["depth"]) for row in results["mlp"]] == [
        (128, 2),
        (256, 2),
        (128, 4),
    ]
    assert len({row["jtvm"]["first_loss"] for row in results["mlp"]}) == 3
    assert capsys.readouterr().out.count("agrees") == 3


def test_scaling_allows_a_step_to_grow_as_pytorchs_does():
    base = scaling.Cost(first_loss=1, memory_mib=10, planning_ms=10, step_ms=10)
    own, peer = replace(base, memory_mib=130, step_ms=140), replace(base, step_ms=150)
    rows = [scaling.Row(1, 1, base, base), scaling.Row(10, 1, own, peer)]
    text = scaling.report("mlp", rows, 10)
    assert "130 (13.00x MISSED)" in text
    assert "140 (14.00x)" in text


def test_operators(run, capsys):
    status, results = run(operators, "multiply 1001", "matmul 33x", "-p", "numpy")
    assert status == 0
    assert {row["label"]: list(row["timings"]) for row in results["operators"]} == {
        "multiply 1001 1001, forward": ["jtvm", "torch", "numpy"],
        "multiply 1001 1001, backward": ["jtvm", "torch"],
        "matmul 33x65 65x17, forward": ["jtvm", "torch", "numpy"],
        "matmul 33x65 65x17, backward": ["jtvm", "torch"],
    }
    assert "of 4 are under 0.7x PyTorch" in capsys.readouterr().out


@pytest.mark.parametrize(
    "case",
    {case.operator: case for case in CASES.values() if case.operator != "gelu"}.values(),
    ids=lambda case: case.operator,
)
def test_numpy_and_pytorch_mean_the_same_operator(case):
    (found,), (expected,) = (side.calls(case)[FORWARD]() for side in (in_numpy, in_torch))
    assert largest_error(np.asarray(found), expected.numpy()) <= operators.TOLERANCE


@pytest.mark.parametrize("found", [[1, np.nan], [1, 2.1], [[1, 2]]])
def test_a_wrong_result_is_beyond_the_tolerance(found):
    assert largest_error(np.array(found), np.array([1.0, 2.0])) > operators.TOLERANCE


def test_the_closing_list_has_what_is_both_slow_and_long():
    seconds = {"slow": (1e-3, 6e-4), "short": (9e-5, 1e-5), "fast": (1e-3, 8e-4)}
    results = [
        operators.Result(label, {"jtvm": taking(own), "torch": taking(peer)}, {"jtvm": 0})
        for label, (own, peer) in seconds.items()
    ]
    title, row = operators.closing_list(results).strip().splitlines()
    assert title.startswith("1 of 3")
    assert row.startswith("slow")
    assert "0.60x" in row


def training_results(jit_seconds):
    figures = {
        Contender("jtvm"): (5, 100, 10, 1),
        Contender("jtvm.jit"): (jit_seconds, 120, 8, 1),
        Contender("torch"): (6, 300, 4, 4),
        Contender("torch", channels_last=True): (4, 240, 4, 3),
        Contender("torch.compile"): (8, 400, 30, 9),
    }
    return [
        TrainingResult(contender, taking(step), FirstStep(empty, full), peak, [], None)
        for contender, (step, peak, empty, full) in figures.items()
    ]


def test_the_summary_holds_each_figure_to_its_target():
    lines = summary({"tiny": training_results(1), "mlp": training_results(4)}).splitlines()
    assert " ".join(lines[2].split()) == "tiny 4.00x 0.80x 2.00x 3.00x 3.00x"
    assert " ".join(lines[3].split()) == "mlp 1.00x MISSED 0.80x MISSED 2.00x 3.00x 3.00x"
    assert lines[4].endswith(": 2.00x")


def test_the_chart_has_bars_in_proportion(monkeypatch, tmp_path):
    results, svg = tmp_path / "results.json", tmp_path / "chart.svg"
    results.write_text(json.dumps({"machine": {}, "mlp": list(map(asdict, training_results(2)))}))
    monkeypatch.setattr(sys, "argv", ["", str(results), str(svg)])
    assert chart.main() == 0
    boxes = ElementTree.parse(svg).findall("{*}rect")
    heights = {box.get("fill"): float(box.get("height")) for box in boxes}
    jit, plain, eager, compiled = (heights[colour] for _, colour in [*chart.SERIES.values()][:4])
    assert (jit / eager, plain / eager, compiled / eager) == pytest.approx((2, 0.8, 0.5))


def test_the_chart_refuses_a_run_that_disagreed():
    first, *others = training_results(2)
    wrong = replace(first, agreement=Agreement(1, 1, "weight", agrees=False))
    with pytest.raises(ValueError, match="jtvm disagrees on mlp"):
        chart.relative_speeds({"mlp": list(map(asdict, [wrong, *others]))})
