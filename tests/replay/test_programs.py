"""Ways to write a program that `jit` must follow, each against the plain function."""

import copy
import gc
import pickle
import sys
import types

import numpy as np
import pytest

import jtvm as jt
from jtvm import nn
from jtvm.replay.recording import Replay

pytestmark = pytest.mark.usefixtures("nothing_pending")


def batches():
    return enumerate(map(jt.array, np.random.default_rng(0).normal(size=(14, 4, 4))))


def scaled(wrap, function, holder):
    step = wrap(function)
    for n, x in batches():
        if n == 7:
            holder.gain = 2.0
        yield step(x)


def shadowed_class_attribute(wrap):
    class Base:
        gain = 1.0

    class Derived(Base):
        pass

    settings = Derived()
    return scaled(wrap, lambda x: x * settings.gain, Derived)


def function_attribute(wrap):
    def function(x):
        return x * function.gain

    function.gain = 1.0
    return scaled(wrap, function, function)


def attribute_of_a_dict(wrap):
    class Settings(dict):
        pass

    settings = Settings()
    settings.gain = 1.0
    return scaled(wrap, lambda x: x * settings.gain, settings)


def import_inside(wrap):
    def function(x):
        import jit_settings

        return x * jit_settings.gain

    module = sys.modules["jit_settings"] = types.ModuleType("jit_settings")
    module.gain = 1.0
    yield from scaled(wrap, function, module)
    del sys.modules["jit_settings"]


def getattr_beside_a_counter(wrap):
    trainer = types.SimpleNamespace(iteration=0)
    for result in scaled(wrap, lambda x: x * getattr(trainer, "gain", 1.0), trainer):
        trainer.iteration += 1
        yield result


def getattr_of_a_computed_name(wrap):
    settings, end = types.SimpleNamespace(gain=1.0), "in"
    return scaled(wrap, lambda x: x * getattr(settings, "ga" + end), settings)


def moving_average_inside(wrap):
    model = nn.Linear(4, 4)
    average, optimizer = copy.deepcopy(model), nn.SGD(model.parameters(), 0.1, momentum=0.9)

    @wrap
    def step(x):
        optimizer.step(((model(x) - x) ** 2).mean())
        for old, new in zip(average.parameters(), model.parameters(), strict=True):
            old.update(old * 0.9 + new * 0.1)

    for _, x in batches():
        step(x)
        yield average.weight


def subscript_returned(wrap):
    row = wrap(lambda x: x[1])
    for _, x in batches():
        row(x)[0] = 7
        yield x


def subscript_given(wrap):
    @wrap
    def mark(row):
        row[0] = 5

    for n, x in batches():
        mark(x[1] if n > 7 else x[1].clone())
        yield x


def jitted_layer(wrap):
    layer = wrap(nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5)))
    model = nn.Sequential(layer).train()
    assert list(model.state_dict()) == ["0.0.weight", "0.0.bias"]
    for n, x in batches():
        if n == 4:
            model.eval()
        if n == 8:
            model = pickle.loads(pickle.dumps(copy.deepcopy(model)))
            model[0][0].bias.assign(jt.ones(4))
        yield model(x)


@pytest.mark.parametrize(
    "program",
    [
        shadowed_class_attribute,
        function_attribute,
        attribute_of_a_dict,
        import_inside,
        getattr_beside_a_counter,
        getattr_of_a_computed_name,
        moving_average_inside,
        subscript_returned,
        subscript_given,
        jitted_layer,
    ],
)
def test_it_is_replayed_and_gives_what_the_plain_function_gives(program, monkeypatch):
    def results(wrap):
        jt.set_seed(1)
        return [result.numpy() for result in program(wrap)]

    def counted(self, survey, variables, nodes):
        replays.append(self)
        return run(self, survey, variables, nodes)

    replays, run = [], Replay.run
    monkeypatch.setattr(Replay, "run", counted)
    np.testing.assert_allclose(results(jt.jit), results(lambda f: f), rtol=1e-4, atol=1e-5)
    assert len(replays) >= 4


def test_garbage_that_is_collected_while_recording_does_no_harm():
    def function(x):
        for _ in range(3):
            cycle = [x + 1]
            cycle.append(cycle)
        return x * 2

    held = [jt.ones(1) for _ in range(3000)]
    thresholds = gc.get_threshold()
    try:
        for threshold in (300, 700, 2000):
            gc.set_threshold(threshold)
            np.testing.assert_array_equal(jt.jit(function)(held[0]).numpy(), [2])
    finally:
        gc.set_threshold(*thresholds)
