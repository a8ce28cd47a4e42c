import math
import statistics

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import init, nn

SHAPE = (40, 30, 3, 3)
FAN_IN, FAN_OUT = 270, 360


@pytest.mark.parametrize(
    ("fill", "mean", "std", "is_uniform"),
    [
        (init.random_, 0.5, math.sqrt(1 / 12), True),
        (lambda v: init.uniform_(v, -1, 5), 2, math.sqrt(3), True),
        (lambda v: init.gauss_(v, 2, 3), 2, 3, False),
        (init.invariant_uniform_, 0, math.sqrt(1 / 3 / FAN_IN), True),
        (lambda v: init.relu_invariant_gauss_(v, "fan_out"), 0, math.sqrt(2 / FAN_OUT), False),
        (lambda v: init.xavier_uniform_(v, 2), 0, 2 * math.sqrt(2 / (FAN_IN + FAN_OUT)), True),
        (init.xavier_gauss_, 0, math.sqrt(2 / (FAN_IN + FAN_OUT)), False),
        (lambda v: init.kaiming_uniform_(v, a=1), 0, math.sqrt(1 / FAN_IN), True),
        (init.kaiming_normal_, 0, math.sqrt(2 / FAN_IN), False),
    ],
)
def test_distributions(fill, mean, std, is_uniform):
    jt.set_seed(0)
    var = jt.zeros(SHAPE)
    assert fill(var) is var
    standard = (var.numpy().astype("float64") - mean) / std
    assert standard.shape == SHAPE
    assert standard.mean() == pytest.approx(0, abs=0.04)
    assert standard.std() == pytest.approx(1, abs=0.03)
    assert (np.abs(standard).max() < math.sqrt(3) + 1e-4) == is_uniform


@pytest.mark.parametrize(("mean", "std", "a", "b"), [(0, 1, -2, 2), (1, 2, 6, math.inf)])
def test_a_truncated_normal_has_the_right_quantiles(mean, std, a, b):
    jt.set_seed(0)
    var = jt.zeros(SHAPE)
    assert init.trunc_normal_(var, mean, std, a, b).dtype == "float32"
    cdf = statistics.NormalDist(mean, std).cdf
    values = np.sort(var.numpy().ravel())
    assert a <= values[0] <= values[-1] <= b
    shares = (np.array([cdf(x) for x in values.tolist()]) - cdf(a)) / (cdf(b) - cdf(a))
    np.testing.assert_allclose(shares, np.linspace(0, 1, len(shares)), atol=0.02)


@pytest.mark.parametrize("name", [name for name in init.__all__ if hasattr(jt.Var, name)])
def test_methods_are_the_functions(name):
    var = jt.zeros(SHAPE[:2] if name == "eye_" else SHAPE)
    jt.set_seed(0)
    expected = getattr(init, name)(var.clone()).numpy()
    jt.set_seed(0)
    assert getattr(var, name)() is var
    np.testing.assert_array_equal(var.numpy(), expected)


def test_other_spellings():
    var = jt.zeros((2, 3))
    assert (init.ones_(var).numpy() == 1).all()
    assert (var.fill_(2.5).numpy() == 2.5).all()
    assert (init.zeros_(var).numpy() == 0).all()
    assert init.calculate_std(var, "fan_in", "relu") == pytest.approx(math.sqrt(2 / 3))
    assert init.xavier_normal_ is init.xavier_gauss_


def test_fixed_values():
    np.testing.assert_array_equal(init.constant((2,), "int32", 7).numpy(), [7, 7])
    np.testing.assert_array_equal(init.eye(2).numpy(), np.eye(2))
    var = jt.zeros((2, 3))
    np.testing.assert_array_equal(init.eye_(var).numpy(), np.eye(2, 3))
    assert (init.one_(var).numpy() == 1).all()
    assert (init.fill(var, 2.5).numpy() == 2.5).all()
    assert (init.zero_(var).numpy() == 0).all()


def test_a_var_keeps_its_dtype_and_marks():
    frozen, live = jt.zeros((2, 3), "float64").stop_grad(), jt.zeros((2, 3), "float16")
    with jt.no_grad():
        nn.init.gauss_(frozen)
        nn.init.xavier_uniform_(live)
    assert (frozen.dtype, frozen.is_stop_grad()) == ("float64", True)
    assert (live.dtype, live.is_stop_grad()) == ("float16", False)


@pytest.mark.parametrize("name", ["linear", "conv2d", "sigmoid", "tanh", "relu", "leaky_relu"])
def test_gains(name):
    assert init.calculate_gain(name) == pytest.approx(torch.nn.init.calculate_gain(name))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: init.xavier_uniform((5,)), r"\[out, in, ...\]"),
        (lambda: init.invariant_uniform((2, 2), mode="in"), "not 'in'"),
        (lambda: init.calculate_gain("swish"), "not 'swish'"),
        (lambda: init.uniform((2,), low=1, high=0), "low=1"),
        (lambda: init.gauss((2,), std=-1), "not -1"),
        (lambda: jt.ones(2).trunc_normal_(a=2, b=1), "a=2 and b=1"),
        (lambda: jt.ones(2).trunc_normal_(50), "next to nothing"),
        (lambda: init.eye((2, 2, 2)), "two axes"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_only_a_var_can_be_filled():
    with pytest.raises(TypeError, match=r"fills a Var.*not a ndarray"):
        init.zero_(jt.ones(2).data)


@pytest.mark.parametrize(("shape", "dtype"), [((6, 4), "float64"), ((4, 2, 3), "float32")])
def test_orthogonal_has_pytorchs_singular_values(shape, dtype):
    jt.set_seed(0)
    var = jt.zeros(shape, dtype)
    assert init.orthogonal_(var, gain=2) is var
    assert (var.shape, var.dtype, var.requires_grad) == (shape, dtype, True)
    theirs = torch.nn.init.orthogonal_(torch.empty(shape), gain=2).numpy()
    values = [np.linalg.svd(x.reshape(shape[0], -1))[1] for x in (var.numpy(), theirs)]
    np.testing.assert_allclose(*values, 1e-5)
    assert {init.orthogonal_(var).numpy().flat[0] > 0 for _ in range(20)} == {True, False}


def test_orthogonal_needs_a_float_matrix():
    with pytest.raises(ValueError, match="two axes"):
        init.orthogonal_(jt.zeros(3))
    with pytest.raises(TypeError, match="int32"):
        init.orthogonal_(jt.zeros((3, 3), "int32"))


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("uniform_", {"a": -3, "b": -1}),
        ("constant_", {"val": 2}),
        ("normal_", {"mean": 2, "std": 3}),
        ("xavier_normal_", {"gain": 30}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "tanh"}),
    ],
)
def test_pytorchs_keywords(name, keywords):
    jt.set_seed(0)
    torch.manual_seed(0)
    ours = getattr(init, name)(jt.zeros(SHAPE), **keywords).numpy()
    theirs = getattr(torch.nn.init, name)(torch.empty(SHAPE), **keywords).numpy()
    assert ours.std() == pytest.approx(theirs.std(), 0.05)
    assert ours.mean() == pytest.approx(theirs.mean(), abs=0.05 * float(theirs.std()))
