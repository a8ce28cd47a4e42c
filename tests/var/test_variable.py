import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jtvm as jt
from tests.ops.checks import assert_same


def test_facts_and_printing():
    x = jt.zeros((2, 3))
    assert (x.ndim, x.dim(), x.numel(), x.nbytes, len(x)) == (2, 2, 6, 24, 2)
    assert (x.size(), x.size(-1), x.peek()) == ([2, 3], 3, "float32[2,3,]")
    assert repr(jt.array([1.0, 2.0])) == "jt.Var([1. 2.], dtype=float32)"
    assert repr(x) == "jt.Var([[0. 0. 0.]\n        [0. 0. 0.]], dtype=float32)"
    assert repr(jt.zeros((0, 3))) == "jt.Var([], shape=[0, 3], dtype=float32)"
    assert repr(jt.zeros(2000)) == "jt.Var([0. 0. 0. ... 0. 0. 0.], shape=[2000], dtype=float32)"
    assert jt.is_var(x)
    assert {x: "found"}[x] == "found"


def test_one_element_is_a_number():
    x = jt.array([[2.5]])
    assert (x.item(), float(x), int(x), bool(x), f"{x:.2f}") == (2.5, 2.5, 2, True, "2.50")
    assert "abc"[jt.array(1)] == "b"
    assert_same(jt.arange(5)[: jt.array(2)], [0, 1])
    for convert in (jt.Var.item, float, int, bool):
        with pytest.raises(ValueError, match=r"float32\[2,\]"):
            convert(jt.zeros(2))
    with pytest.raises(TypeError, match="index"):
        range(x)


def test_iteration_and_membership():
    x = jt.array([[1, 2], [3, 4]])
    assert [row.tolist() for row in x] == [[1, 2], [3, 4]]
    assert 3 in x
    assert 5 not in x


def test_numpy_reads_a_var():
    x = jt.array([1.0, 2.0]) + 1
    assert np.asarray(x).tolist() == [2, 3]
    assert np.array(x, dtype="int8").dtype == np.int8
    assert (np.sum(x), np.mean(x), np.concatenate([x, x]).shape) == (5, 2.5, (4,))
    assert np.allclose(np.exp(x), np.exp([2, 3]))


def test_numpy_copies_and_data_does_not():
    x = jt.array([1.0, 2.0])
    x.numpy()[0] = 9
    shared = [x.reshape(2, 1).sync(), x.clone().sync(), x.detach().sync()]
    separate, pending = x.copy().sync(), x + 1
    x.data[1] = 5
    assert [var.numpy().ravel().tolist() for var in (x, *shared)] == [[1, 5]] * 4
    assert_same(separate, [1, 2])
    assert_same(pending, [2, 6])


def test_data_is_set_from_equal_size_and_dtype():
    x = jt.zeros((2, 2))
    x.data = np.arange(4.0)
    assert_same(x, [[0, 1], [2, 3]], "float32")
    with pytest.raises(ValueError, match=r"shape \[3\] into float32\[2,2,\]"):
        x.data = np.zeros(3, "float32")
    with pytest.raises(TypeError, match="dtype int32"):
        x.data = np.zeros(4, "int32")


def test_data_outlives_its_var():
    x = jt.array([1.0, 2.0])
    view = x.data
    x.assign(x + 5).sync()
    del x
    jt.array([7.0, 7.0])
    assert view.tolist() == [1, 2]


@pytest.mark.parametrize("method", ["assign", "update"])
def test_assign_keeps_name_and_marks_and_leaves_the_value_alone(method):
    a = jt.array([1.0]).name("a").stop_grad().stop_fuse()
    earlier, value = a + 1, jt.float64([[3.0, 4.0]])
    assert getattr(a, method)(value) is a
    assert_same(a, [[3, 4]], "float64")
    assert_same(earlier, [2])
    assert (a.name(), a.is_stop_grad(), a.is_stop_fuse()) == ("a", True, True)
    assert (value.name(), value.is_stop_grad(), value.is_stop_fuse()) == ("", False, False)


def test_assign_keeps_the_history_of_the_value():
    x, a = jt.array([2.0]), jt.array([1.0])
    earlier = a * 5
    a.assign(x * x)
    a += x
    assert jt.grad(a * 3, x).item() == 15
    with jt.flag_scope(log_silent=1):
        assert jt.grad(earlier, a).item() == 0


def test_an_update_under_no_grad_leaves_a_parameter_trainable():
    weight = jt.array([1.0])
    with jt.no_grad():
        weight -= 0.5
        weight[0] = weight[0] * 4
    assert jt.grad(weight * weight, weight).item() == 4


def test_an_integer_total_takes_the_gradient_of_what_is_added():
    total, x = jt.array(0), jt.array([2.0])
    total += x * x
    assert jt.grad(total, x).item() == 4


def test_requires_grad():
    x = jt.array([1.0])
    assert x.requires_grad
    assert not jt.array([1]).start_grad().requires_grad
    x.requires_grad = False
    assert x.is_stop_grad()
    assert x.detach().requires_grad
    x.requires_grad = True
    assert jt.grad(x * 2, x).item() == 2


def test_a_var_keeps_the_options_that_it_was_made_under():
    with jt.flag_scope(compile_options={"first": 1}), jt.flag_scope(compile_options={"second": 2}):
        x = jt.zeros(2) + 1
    assert x.stop_fuse().compile_options == {"first": 1, "second": 2}
    assert (x + 1).compile_options == {}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_duplicate_is_exact_and_separate(duplicate):
    x = jt.float64([0.1, 0.2]).name("x").stop_grad()
    twin = duplicate(x)
    x.data[0] = 5
    assert_same(twin, [0.1, 0.2], "float64")
    assert (twin.name(), twin.requires_grad) == ("x", False)


def test_importing_is_light_and_leaving_is_silent():
    program = (
        "import sys, jtvm as jt\n"
        "jt.kept = x = jt.array([1.0]) + 1\n"
        "jt.fetch(x, lambda value, x=x: None)\n"
        "assert not {'tvm', 'torch'} & set(sys.modules)\n"
        "assert all(hasattr(jt, name) for name in jt.__all__)\n"
    )
    root = Path(jt.__file__).parent.parent
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, cwd=root, check=False
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_a_var_takes_attributes_and_keeps_them_when_rebound():
    x = jt.ones(2)
    x.no_decay = True
    x += 1
    assert x.no_decay
    assert not hasattr(x + 1, "no_decay")


def test_softmax_is_a_method():
    x = jt.zeros(2, 4)
    assert_same(x.softmax(1), np.full((2, 4), 0.25))
    np.testing.assert_allclose(x.log_softmax(dim=0).numpy(), np.log(0.5), rtol=1e-6)


@pytest.mark.parametrize("change", [jt.Var.update, jt.Var.assign, None])
def test_descent_written_by_hand_settles_on_one_plan(change):
    parameters = [jt.random((3, 1)), jt.random((1,))]
    counts, plans = [], []
    for _ in range(8):
        x = jt.array(np.ones((5, 3)))
        loss = (x @ parameters[0] + parameters[1]).sqr().mean()
        for p, g in zip(parameters, jt.grad(loss, parameters), strict=True):
            if change:
                change(p, p - g * 0.05)
            else:
                p -= g * 0.05
        counts.append(jt.liveness_info())
        with jt.log_capture_scope(log_silent=1, log_v=10) as logs:
            loss.sync()
        plans.append(sum("Planned" in entry["msg"] for entry in logs))
    assert counts[2:] == counts[2:3] * 6
    assert not any(plans[3:])
    assert not any(p.is_stop_fuse() for p in parameters)
    assert parameters[0].stop_fuse().is_stop_fuse()


def test_update_is_stored_and_other_in_place_operators_still_fuse():
    state, temporary = jt.array([1.0, 2.0]), jt.array([1.0, 2.0])
    state.update(state * 2)
    temporary *= 2
    assert_same(state + temporary, [4, 8])
    assert ":s1:" in state.debug_msg()
    assert ":s0:" in temporary.debug_msg()
