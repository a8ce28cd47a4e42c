import copy

import numpy as np
import pytest

import jtvm as jt
from jtvm import nn


class Net(nn.Module):
    def __init__(self):
        self.first = nn.Linear(3, 2)
        self.gain = jt.ones((2,))
        self.norm = nn.BatchNorm(2)
        self.tied = self.first
        self._private = jt.ones((1,))
        self.listed = [nn.Linear(1, 1)]
        self.register_buffer("offset", jt.zeros((2,)))
        self.register_buffer("scratch", jt.zeros((2,)), persistent=False)

    def execute(self, x, shift=0.0):
        return self.norm(self.first(x)) * self.gain + shift


NORM_PATHS = ["norm.weight", "norm.bias", "norm.running_mean", "norm.running_var"]


def stopped(module):
    return [path for path, var in module.named_parameters() if var.is_stop_grad()]


def test_parameters_come_once_in_order_and_get_their_names():
    net = Net()
    paths = ["gain", "offset", "scratch", "first.weight", "first.bias", *NORM_PATHS]
    assert [var.name() for var in net.parameters()] == paths
    assert [path for path, _ in net.first.named_parameters()] == ["weight", "bias"]
    assert net.first.weight.name() == "first.weight"
    assert len(net.parameters(recurse=False)) == 3


def test_state_dict_has_the_live_persistent_vars():
    net = Net()
    state = net.state_dict()
    assert list(state) == ["gain", "offset", "first.weight", "first.bias", *NORM_PATHS]
    assert state["first.weight"] is net.first.weight


def test_modules_children_and_apply():
    net, seen = Net(), []
    assert net.named_modules() == [("", net), ("first", net.first), ("norm", net.norm)]
    assert net.children() == [net.first, net.norm]
    assert net.apply(seen.append) is net
    assert seen == net.modules()


def test_a_module_may_refer_to_its_parent():
    net = Net()
    net.first.owner = net
    assert len(net.parameters()) == 9
    assert "Net(" in repr(net)


def test_calling_runs_execute_and_never_forward():
    class Ported(nn.Module):
        def forward(self, x):
            return x

    assert Net()(jt.ones((4, 3)), shift=1.0).shape == [4, 2]
    with pytest.raises(NotImplementedError, match=r"Ported has no execute.*forward"):
        Ported()(jt.ones((1,)))


def test_train_starts_only_what_eval_stopped():
    net = Net()
    net.first.bias.stop_grad()
    frozen = stopped(net)
    assert frozen == ["offset", "scratch", "first.bias", *NORM_PATHS[2:]]

    assert net.eval().train(False) is net
    assert not any(module.is_training() or module.training for module in net.modules())
    assert len(stopped(net)) == len(net.parameters())
    assert net.train() is net
    assert all(module.is_training() for module in net.modules())
    assert stopped(net) == frozen

    net.gain.stop_grad()
    assert "gain" in stopped(net.train())


def test_one_part_can_train_after_eval():
    net = Net().eval()
    net.first.train()
    assert not net.first.weight.is_stop_grad()
    assert net.gain.is_stop_grad()


@pytest.mark.parametrize("to", [None, "numpy"])
def test_loading_copies_values_and_keeps_marks(to):
    source, target = Net(), Net()
    weight, frozen = target.first.weight, stopped(target)
    target.load_state_dict(source.state_dict(to), strict=True)
    np.testing.assert_equal(target.state_dict("numpy"), source.state_dict("numpy"))
    assert target.first.weight is weight
    assert stopped(target) == frozen
    source.first.weight.data[:] = 7
    assert (weight.numpy() != 7).all()


def test_loading_keeps_the_dtype_and_finds_a_shared_var_by_any_path():
    net = Net()
    with pytest.warns(UserWarning, match="'first.weight' is missing") as warned:
        net.load_parameters({"tied.bias": np.array([1, 2], "int64")})
    assert "first.bias" not in str(warned[0].message)
    assert net.first.bias.dtype == "float32"
    assert net.first.bias.numpy().tolist() == [1, 2]


def test_loading_warns_of_what_it_skips_and_strict_loads_nothing():
    net = Net()
    state = {"gain": np.full(2, 5.0), "first.bias": np.zeros(3), "extra": np.zeros(1)}
    problems = r"'first.bias' has shape \[3\], not \[2\]; 'extra' is unknown"
    with pytest.raises(ValueError, match=f"{problems}; 'offset' is missing"):
        net.load_state_dict(state, strict=True)
    assert net.gain.numpy().tolist() == [1, 1]
    with pytest.warns(UserWarning, match=problems):
        net.load_state_dict(state)
    assert net.gain.numpy().tolist() == [5, 5]


def test_a_deep_copy_is_independent():
    model = nn.Sequential(nn.Linear(2, 2)).eval()
    twin = copy.deepcopy(model).train()
    np.testing.assert_equal(twin.state_dict("numpy"), model.state_dict("numpy"))
    assert not stopped(twin)
    assert stopped(model) == ["0.weight", "0.bias"]


def test_make_module():
    def affine(x, gain, shift=0):
        return x * gain + shift

    layer = jt.make_module(affine)(2, shift=1)
    assert isinstance(layer, jt.Module)
    assert layer(jt.ones((1,))).item() == 3
    assert repr(layer) == "affine(2, shift=1)"


def test_repr():
    model = nn.Sequential(nn.Linear(3, 2, bias=False), nn.Sequential(nn.ReLU(), nn.Dropout(0.1)))
    model.append(jt.tanh)
    assert repr(model).splitlines() == [
        "Sequential(",
        "    0: Linear(3, 2, bias=False)",
        "    1: Sequential(",
        "        0: ReLU()",
        "        1: Dropout(p=0.1)",
        "    )",
        "    2: tanh",
        ")",
    ]


def test_train_leaves_frozen_what_was_frozen_after_eval():
    net = Net().eval()
    net.gain.stop_grad()
    net.first.requires_grad_(False)
    for model in (copy.deepcopy(net), net):
        live = [path for path, var in model.train().named_parameters() if var.requires_grad]
        assert live == NORM_PATHS[:2]


def test_requires_grad_leaves_the_buffers_stopped():
    net = Net()
    buffers = ["offset", "scratch", *NORM_PATHS[2:]]
    assert [path for path, _ in net.named_buffers()] == buffers
    assert len(stopped(net.requires_grad_(False))) == len(net.parameters())
    assert stopped(net.requires_grad_()) == buffers


@pytest.mark.parametrize("name", ["half", "float16", "bfloat16", "float32", "float64", "double"])
def test_casts_change_the_floats_in_place(name):
    layer = nn.Module()
    layer.register_parameter("gain", gain := nn.Parameter([1.5]))
    layer.register_buffer("count", jt.array([1]))
    assert getattr(layer, name)() is layer
    assert (gain.dtype, gain.requires_grad, layer.count.dtype) == (name, True, "int32")


def test_float_auto_follows_mixed_precision():
    layer = nn.PReLU()
    with jt.flag_scope(auto_mixed_precision_level=4):
        assert layer.float_auto().weight.dtype == "float16"
    assert layer.float_auto().weight.dtype == "float32"


def test_a_parameter_has_no_history():
    x = jt.ones((2,))
    assert nn.Parameter(x * 2).requires_grad
    assert not nn.Parameter(x, requires_grad=False).requires_grad
    assert x.requires_grad


def test_pretrained_embeddings_are_frozen():
    layer = nn.Embedding.from_pretrained(np.eye(3, dtype="float32"), padding_idx=0)
    assert layer(jt.array([0, 2])).tolist() == [[1, 0, 0], [0, 0, 1]]
    assert stopped(layer) == ["weight"]


def test_skip_init_builds_the_layer():
    layer = nn.skip_init(nn.Bilinear, 2, 3, 4, bias=False)
    assert repr(layer) == "Bilinear(2, 3, 4, bias=False)"
    assert layer(jt.ones((5, 2)), jt.ones((5, 3))).shape == [5, 4]
