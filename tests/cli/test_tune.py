"""`jtvm tune`: its mistakes, its table and its models."""

import json
import os
import shlex
from pathlib import Path

import pytest

from jtvm import nn
from jtvm.cli.arguments import duration
from jtvm.cli.model_steps import image_shape, model_step
from jtvm.cli.tune_tables import outcomes_json, print_outcomes
from jtvm.runtime.collecting import collect_from_step
from jtvm.tuner.subject import Subject
from jtvm.tuner.tuning import Outcome
from tests.tuner.sample_records import DAMAGES, filled, record, snapshot

LEAVES_A_MARK = "open('ran', 'w').close()"
OUTCOMES = [
    Outcome("product", 3, 0.004, 0.002, "contraction {parts:2}", 10, 1),
    Outcome("sum", 0.5, 0.008, 0.008, None, 5, 0),
]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "name a script, or a model"),
        ("missing.py", "missing.py: no such script"),
        (".", "not a file"),
        ("--budget soon train.py", "expected a time like 90s, 5m or 1.5h, not 'soon'"),
        ("--budget 0 train.py", "expected a time"),
        ("--budget=-5m train.py", "expected a time"),
        ("--budget inf train.py", "expected a time"),
        ("--bugdet 5m train.py", "--bugdet"),
        ("--train train.py", "need --model"),
        ("--model lenet --input 1,3,8,8", "expected one of alexnet, densenet121"),
        ("--model ResNet --input 1,3,8,8", "expected one of"),
        ("--model resnet18", "needs --input"),
        ("--model resnet18 --input 3,8,8", "expected N,C,H,W"),
        ("--model resnet18 --input 0,3,8,8", "expected N,C,H,W"),
        ("--model resnet18 --input 1,8,8,3", "with 3 channels"),
        ("--model resnet18 --input 1,3,8,8 train.py", "takes no script"),
        ("--model resnet18 --input 99999999,3,99999999,99999999", "does not fit in memory"),
        ("--db . train.py", "is not a file"),
    ],
)
def test_a_mistake_is_reported_before_anything_runs(jtvm, tmp_path, command, cause):
    Path("train.py").write_text(LEAVES_A_MARK)
    assert cause in jtvm.error("tune", *shlex.split(command))
    assert [file.name for file in tmp_path.iterdir()] == ["train.py"]


@pytest.mark.parametrize("damage", DAMAGES)
def test_an_unusable_database_is_reported_before_the_script_runs(jtvm, database_file, damage):
    spoil, cause = DAMAGES[damage]
    spoil(filled(database_file, record("a")).path)
    before = snapshot(database_file.parent)
    Path("train.py").write_text(LEAVES_A_MARK)
    assert cause in jtvm.error("tune", "train.py")
    assert snapshot(database_file.parent) == before
    assert not Path("ran").exists()


def test_times_below_a_microsecond_can_be_told_apart(capsys):
    print_outcomes([Outcome("tiny", 1, 4e-8, 2e-8, "elementwise {lanes:4}", 1, 0)])
    assert capsys.readouterr().out.splitlines()[1].split()[1:6] == ["40", "ns", "20", "ns", "2.00x"]


def test_the_script_gets_its_arguments_and_the_database(jtvm, tmp_path, database_file):
    Path("train.py").write_text(
        "import os, sys\nraise ValueError(sys.argv[1:], os.environ['JTVM_DB'])"
    )
    message = jtvm.error("tune", "--db", "mine.db", "train.py", "--budget", "x y", "--json")
    seen = (["--budget", "x y", "--json"], str(tmp_path / "mine.db"))
    assert message == f"jtvm: train.py:2 raised ValueError: {seen}"
    assert os.environ["JTVM_DB"] == str(database_file)


def test_a_script_without_kernels_is_an_error(jtvm):
    Path("train.py").write_text("x = 1")
    assert "ran no kernel" in jtvm.error("tune", "train.py")


@pytest.mark.parametrize(("text", "seconds"), [("45", 45), ("90s", 90), ("5m", 300), (".5h", 1800)])
def test_a_budget_has_a_unit(text, seconds):
    assert duration(text) == seconds


@pytest.mark.parametrize("text", ["16,3,8,9", "16x3x8x9", "[16, 3, 8, 9]", "[16,3,8,9,]"])
def test_a_shape_is_read_as_programs_print_it(text):
    assert image_shape(text) == (16, 3, 8, 9)


def test_the_total_weighs_each_kernel_by_its_calls(capsys):
    print_outcomes(OUTCOMES)
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()] == [
        "calls default tuned gain tried failed kernel",
        "3 12.00 ms 6.00 ms 2.00x 10 1 product",
        "0.5 4.00 ms 4.00 ms 1.00x 5 0 sum",
        "16.00 ms 10.00 ms 1.60x 15 1 total of 2 kernels, per step",
    ]
    found = outcomes_json(OUTCOMES)
    assert [(each["default_seconds"], each["gain"]) for each in found["kernels"]] == [
        (0.004, 2),
        (0.008, 1),
    ]
    assert found["total"] == pytest.approx(
        {"default_seconds": 0.016, "tuned_seconds": 0.01, "gain": 1.6, "tried": 15, "failed": 1}
    )


@pytest.mark.parametrize("train", [False, True])
def test_only_a_training_step_changes_the_model(monkeypatch, train):
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.Flatten())
    monkeypatch.setattr("jtvm.models.resnet18", lambda: model)
    before = {name: value.numpy() for name, value in model.state_dict().items()}
    model_step("resnet18", (2, 3, 2, 2), train)()
    after = model.state_dict()
    for name in ("0.weight", "1.running_mean"):
        assert (before[name] != after[name].numpy()).any() == train


def test_inference_does_not_draw_its_weights_again(monkeypatch):
    monkeypatch.setattr("jtvm.models.resnet18", lambda: nn.Linear(16, 8))
    tasks = collect_from_step(model_step("resnet18", (1, 3, 1, 16), train=False))
    (name,) = (Subject(task.use).name for task in tasks)
    assert "philox" not in name


def test_the_contraction_of_a_tensor_expression_is_searched(jtvm):
    Path("gram.py").write_text(
        "import sys; sys.modules['torch'] = None\n"
        "from tvm import te\n"
        "import jtvm as jt\n"
        "k = te.reduce_axis((0, 40))\n"
        "gram = jt.tensor_expression(\n"
        "    lambda x: te.compute((32, 32), lambda i, j: te.sum(x[k, i] * x[k, j], axis=k))\n"
        ")\n"
        "x = jt.ones((40, 32)).sync()\n"
        "for _ in range(8):\n"
        "    gram(x).sync()\n"
    )
    (kernel,) = json.loads(jtvm("tune", "--json", "--budget", "1s", "gram.py"))["kernels"]
    assert kernel["name"].startswith("contraction[32,32,~40]")
