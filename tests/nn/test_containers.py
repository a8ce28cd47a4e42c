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


def test_positions_stay_the_names_as_layers_come_and_go():
    a, b, c, d = (nn.Identity() for _ in range(4))
    layers = nn.ModuleList([a]).extend([b, c]).insert(1, d)
    assert list(layers.items()) == [("0", a), ("1", d), ("2", b), ("3", c)]
    assert layers.pop(0) is a
    del layers[1]
    layers += [a]
    assert list((layers + layers[:1]).items()) == [("0", d), ("1", c), ("2", a), ("3", d)]


def test_a_module_dict_is_part_of_the_tree():
    heads = nn.ModuleDict({"left": nn.PReLU()})
    heads["right"] = nn.PReLU()
    assert list(heads) == ["left", "right"]
    assert "left" in heads
    assert heads.left is heads["left"]
    assert list(heads.state_dict()) == ["left.weight", "right.weight"]


def test_parameters_in_containers_are_found_and_loaded():
    def model(value):
        listed = nn.ParameterList([jt.full((2,), value)]).append(jt.full((1,), -value))
        named = nn.ParameterDict({"scale": jt.full((1,), 2 * value)})
        return nn.ModuleDict({"listed": listed, "named": named})

    target = model(1.0)
    target.load_state_dict(model(4.0).state_dict("numpy"), strict=True)
    assert list(target.state_dict()) == ["listed.0", "listed.1", "named.scale"]
    assert [var.tolist() for var in target.parameters()] == [[4, 4], [-4], [8]]
    assert target.listed[-1] is target.listed["1"] is list(target.listed.values())[1]
    assert target.named[0] is dict(target.named.items())["scale"]
    assert repr(target.named.add_param("shift", jt.ones((3,)))).endswith("shift: float32[3,])")
    with pytest.raises(IndexError, match="no 'gain'"):
        target.named["gain"]
    with pytest.raises(TypeError, match="takes Vars"):
        nn.ParameterList([1.0])
