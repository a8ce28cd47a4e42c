import pytest

import jtvm as jt
from jtvm import nn


def test_layers_lists_and_functions_run_in_order():
    model = nn.Sequential(lambda x: x - 3, [nn.ReLU(), lambda x: x + 1])
    model.append(lambda x: x * 2)
    assert model(jt.array([1.0, 5.0])).numpy().tolist() == [2, 6]
    assert list(model.keys()) == ["0", "1", "2", "3"]


def test_access_by_position_name_and_slice():
    first, last = nn.Linear(2, 3), nn.Linear(3, 1)
    model = nn.Sequential({"first": first, "gate": nn.Tanh()})
    model.add_module("last", last)
    assert len(model) == 3
    assert model[0] is model["first"] is model.first is first
    assert model[-1] is last
    assert list(model[::2]) == [first, last]
    assert list(model.state_dict()) == ["first.weight", "first.bias", "last.weight", "last.bias"]


def test_a_layer_can_be_replaced():
    model = nn.ModuleList({"first": nn.Linear(2, 3), "last": nn.Linear(3, 1)})
    model[0], model.last = nn.ReLU(), nn.Tanh()
    assert [type(layer) for layer in model] == [nn.ReLU, nn.Tanh]
    assert model.parameters() == []


def test_mistakes():
    with pytest.raises(TypeError, match="instances of modules"):
        nn.Sequential(nn.ReLU)
    with pytest.raises(IndexError, match="no 1"):
        nn.Sequential(nn.ReLU())[1]
    assert not hasattr(nn.Sequential(), "weight")
