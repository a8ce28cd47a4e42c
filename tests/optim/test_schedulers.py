import json

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import nn
from jtvm.optim import lr_scheduler

pytestmark = pytest.mark.filterwarnings("ignore:.*optimizer.step")

METRICS = [5, 4, 4, 4, 4, 3.9999, 3, 3, 3, 3, 3, 3, float("nan"), 3]
SCHEDULES = {
    "step": lambda m, o: [m.StepLR(o, 3, 0.5)],
    "milestones": lambda m, o: [m.MultiStepLR(o, [7, 0, 2, 2], 0.5)],
    "exponential": lambda m, o: [m.ExponentialLR(o, 0.9)],
    "cosine": lambda m, o: [m.CosineAnnealingLR(o, 4, 0.001)],
    "linear": lambda m, o: [m.LinearLR(o, 0.1, total_iters=8)],
    "lambda": lambda m, o: [m.LambdaLR(o, [lambda n: n / 9, lambda n: 0.9**n])],
    "chained": lambda m, o: [m.LinearLR(o, 0.1, total_iters=8), m.StepLR(o, 2)],
    "sequential": lambda m, o: [
        m.SequentialLR(o, [m.LinearLR(o, 0.1, total_iters=3), m.CosineAnnealingLR(o, 20)], [3])
    ],
    "plateau": lambda m, o: [m.ReduceLROnPlateau(o, patience=1, cooldown=1, min_lr=[0.005, 0])],
    "rising": lambda m, o: [m.ReduceLROnPlateau(o, "max", patience=2, threshold_mode="abs")],
}


def two_groups(package=jt):
    groups = [{"params": [package.ones(7)]}, {"params": [package.ones(7)], "lr": 0.02}]
    return package.optim.SGD(groups, 0.1)


def rates(optimizer, schedulers, metrics):
    found = []
    for metric in metrics:
        found.append([g.get("lr", getattr(optimizer, "lr", None)) for g in optimizer.param_groups])
        for scheduler in schedulers:
            scheduler.step(*([metric] if hasattr(scheduler, "patience") else []))
    return found


@pytest.mark.parametrize("name", SCHEDULES)
def test_rates_follow_torch_and_resume(name):
    make, theirs, ours, resumed = SCHEDULES[name], two_groups(torch), two_groups(), two_groups()
    expected = rates(theirs, make(torch.optim.lr_scheduler, theirs), METRICS)
    first, second = make(jt.lr_scheduler, ours), make(lr_scheduler, resumed)
    start = rates(ours, first, METRICS[:5])
    for old, new in zip(first, second, strict=True):
        new.load_state_dict(json.loads(json.dumps(old.state_dict())))
    rest = rates(ours, first, METRICS[5:])
    assert rates(resumed, second, METRICS[5:]) == rest
    np.testing.assert_allclose(start + rest, expected, rtol=1e-9)


def test_the_optimizers_own_rate_is_read_and_written():
    optimizer = nn.SGD([jt.ones(7)], 1.0)
    scheduler = lr_scheduler.ExponentialLR(optimizer, 0.5)
    optimizer.lr = 8.0
    scheduler.step()
    assert optimizer.lr == 4
    optimizer.add_param_group({"params": [jt.ones(7)], "lr": 2.0})
    scheduler.step(3)
    assert scheduler.get_last_lr() == [0.125, 0.25]


def test_a_warm_up_from_zero_and_a_later_start():
    optimizer = two_groups()
    found = rates(optimizer, [lr_scheduler.LinearLR(optimizer, 0, total_iters=2)], range(4))
    assert [first for first, _ in found] == [0, 0.05, 0.1, 0.1]
    assert lr_scheduler.StepLR(two_groups(), 2, 0.5, last_epoch=4).get_last_lr() == [0.025, 0.005]


def test_a_subclass_gives_the_rates():
    class Inverse(nn.LRScheduler):
        def get_lr(self):
            return [base / (1 + self.last_epoch) for base in self.base_lrs]

    optimizer = two_groups()
    Inverse(optimizer).step()
    assert [group["lr"] for group in optimizer.param_groups] == [0.05, 0.01]


def test_a_plateau_reads_a_var(capsys):
    optimizer = two_groups()
    scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0, verbose=True)
    rates(optimizer, [scheduler], [jt.array(1.0), jt.array(2.0)])
    assert optimizer.lr == 0.05
    assert "group 1 is now 1.0000e-02" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda o: lr_scheduler.StepLR(o, 0), "step_size is an integer from 1"),
        (lambda o: lr_scheduler.StepLR([o], 1), "takes an Optimizer"),
        (lambda o: nn.LambdaLR(o, [abs]), "1 functions for 2 groups"),
        (lambda o: nn.LambdaLR(o, lambda n: -1), "a rate is a number from 0"),
        (lambda o: lr_scheduler.ReduceLROnPlateau(o, "least"), "not 'least'"),
        (lambda o: lr_scheduler.SequentialLR(o, [nn.LambdaLR(o, abs)], [1]), "one milestone fewer"),
        (lambda o: lr_scheduler.StepLR(o, 1).load_state_dict({}), "lacks step_size"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(two_groups())
