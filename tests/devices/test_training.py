"""Training on a device that is not the default."""

import pickle

import numpy as np
import pytest

import jtvm as jt
from jtvm import nn
from tests.devices.training import INPUTS, counting, losses, new_model, reference, stepper


def assert_state(model, expected):
    for name, value in model.state_dict().items():
        np.testing.assert_allclose(value.numpy(), expected[name], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("wrapper", [lambda step: step, jt.jit], ids=["plain", "jit"])
def test_an_optimizer_follows_its_model(wrapper):
    expected, state = reference(14)
    model = new_model()
    optimizer = nn.Adam(model.parameters(), 0.05)
    counted, calls = counting(stepper(model, optimizer))
    step, parameters = wrapper(counted), model.parameters()
    found = losses(step, optimizer, range(7))
    assert model.to("cpu:1") is model
    found += losses(step, optimizer, range(7, 14), "cpu:1")

    np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert_state(model, state)
    assert len(calls) == 14 if step is counted else len(calls) < 10
    group, weight = optimizer.param_groups[0], model[0].weight
    held = [*parameters, group["m"][0], group["values"][0], weight.opt_grad(optimizer)]
    assert {var.device.name for var in held} == {"cpu:1"}
    assert (weight.requires_grad, model[1].running_var.requires_grad) == (True, False)


@pytest.mark.parametrize("wrapper", [lambda step: step, jt.jit], ids=["plain", "jit"])
def test_a_model_can_span_devices(wrapper):
    expected, state = reference(8)
    model = new_model()
    head, tail = model[:4], model[4:].to("cpu:1")
    optimizer = nn.Adam(model.parameters(), 0.05)
    counted, calls = counting(stepper(lambda x: tail(head(x.cpu()).to("cpu:1")), optimizer))
    step = wrapper(counted)
    np.testing.assert_allclose(losses(step, optimizer, range(8), "cpu:2"), expected, rtol=1e-5)
    assert_state(model, state)
    assert len(calls) == 8 if step is counted else len(calls) < 7


def test_an_error_on_one_device_leaves_the_state_of_the_other():
    a, b = jt.array([1.0, 2.0]), jt.array([1.0, 2.0], device="cpu:1")
    for failing, sound in ((a, b), (b, a)):
        beyond = jt.array([0, 1], device=failing.device) + 1
        with jt.step_scope():
            updates = [(sound, sound + 1), (failing, failing[beyond])]
        with pytest.raises(IndexError):
            jt.sync_step(updates)
        assert a.tolist() == b.tolist() == [1, 2]


def test_gathered_gradients_move_too():
    layer = nn.Linear(6, 1, bias=False)
    optimizer, before = nn.SGD(layer.parameters(), 1), layer.weight.numpy()
    optimizer.backward(layer(jt.array(INPUTS)).sum())
    layer.to("cpu:1")
    optimizer.step(layer(jt.array(INPUTS, device="cpu:1")).sum())
    np.testing.assert_allclose(layer.weight.numpy(), before - 2 * INPUTS.sum(0), rtol=1e-5)


def test_loaded_state_comes_to_the_device():
    source = new_model()
    saved = nn.Adam(source.parameters(), 0.05)
    losses(stepper(source, saved), saved, range(2))
    with jt.using_device("cpu:1"):
        model = new_model()
    optimizer = nn.Adam(model.parameters(), 0.05)
    optimizer.load_state_dict(saved.state_dict())
    for values in (source.state_dict(), source.state_dict("numpy")):
        model.load_state_dict(values)
        held = [*model.parameters(), *optimizer.param_groups[0]["m"]]
        assert {var.device.name for var in held} == {"cpu:1"}
    found = []
    for pair, device in (((source, saved), None), ((model, optimizer), "cpu:1")):
        jt.set_seed(2)
        found.append(losses(stepper(*pair), pair[1], range(2), device))
    np.testing.assert_allclose(*found, rtol=1e-5)


def test_a_module_casts_only_its_floats():
    layer = nn.Linear(2, 2)
    layer.count, layer._mask = jt.array([1]), jt.ones(2)
    layer.to("cpu:1", "float64")
    facts = [(str(x.dtype), x.device.name) for x in (layer.weight, layer.count, layer._mask)]
    assert facts == [("float64", "cpu:1"), ("int32", "cpu:1"), ("float64", "cpu:1")]


def test_jit_tells_devices_and_defaults_apart():
    function = jt.jit(lambda x: (x + 1, jt.ones(2), jt.array([1.0])))
    for given, default in (("cpu:0", "cpu:0"), ("cpu:1", "cpu:0"), ("cpu:1", "cpu:2")):
        x = jt.array([1.0], device=given)
        with jt.using_device(default):
            for _ in range(4):
                assert [y.device.name for y in function(x)] == [given, default, default]


def test_a_pickled_optimizer_follows_its_model():
    layer = nn.Linear(6, 1, bias=False)
    optimizer = nn.Adam(layer.parameters(), 0.1)
    optimizer.step(layer(jt.array(INPUTS)).sum())
    twin, its_optimizer = pickle.loads(pickle.dumps((layer, optimizer)))
    optimizer.step(layer(jt.array(INPUTS)).sum())
    its_optimizer.step(twin.to("cpu:1")(INPUTS).sum())
    np.testing.assert_allclose(twin.weight.numpy(), layer.weight.numpy(), rtol=1e-6)
