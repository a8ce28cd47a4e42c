import threading

import numpy as np
import pytest

import jtvm as jt
from tests.ops.checks import assert_close, assert_same, sample


def test_gradient_matches_finite_differences():
    def function(x):
        return ((x[1:] @ x.t()).tanh().mean(0) * x.sqr().sum(1).sqrt()).sum()

    data, direction = sample(3, 5, dtype="float64"), sample(3, 5, dtype="float64", seed=1)
    x = jt.array64(data)
    ahead, behind = (function(jt.array64(data + h * direction)).item() for h in (1e-6, -1e-6))
    slope = (jt.grad(function(x), x).numpy() * direction).sum()
    assert slope == pytest.approx((ahead - behind) / 2e-6, rel=1e-6)


def test_derivatives_of_every_order():
    x = jt.array([0.5, 2.0])
    y = x**4
    for factor, power in ((4, 3), (12, 2), (24, 1), (24, 0)):
        y = jt.grad(y, x)
        assert_close(y, factor * x.numpy() ** power)


def test_equal_constants_keep_their_own_gradients():
    a, b = jt.ones((2,)), jt.ones((2,))
    first, second = jt.grad((2 * a + 5 * b).sum(), (a, b))
    assert_same(first, [2, 2])
    assert_same(second, [5, 5])


def test_any_var_is_a_target_also_after_a_sync():
    x = jt.array([1.0, 2.0])
    middle = x * 3
    y = (middle * middle).sync()
    gradients = jt.grad(y, (target for target in (x, middle, y)))
    assert [gradient.tolist() for gradient in gradients] == [[18, 36], [6, 12], [1, 1]]


def test_gradients_that_are_one_value_are_separate_vars():
    a, b = jt.array([1.0]), jt.array([2.0])
    first, second = jt.grad((a + b) ** 2, [a, b])
    first.stop_grad()
    assert_same(jt.grad(second, a), [2])


@pytest.mark.parametrize("stopped", [False, True])
def test_an_unreached_target_gets_zeros_and_a_warning(stopped):
    x, weight = jt.array([1.0]), jt.array([1.0, 2.0]).name("weight")
    loss = x * weight.stop_grad() if stopped else x * 2
    with jt.log_capture_scope(log_silent=1) as logs:
        assert_same(jt.grad(loss, weight), [0, 0])
    assert [(entry["level"], "'weight'" in entry["msg"]) for entry in logs] == [("w", True)]


def test_stop_grad_blocks_expressions_built_earlier_and_is_not_inherited():
    x = jt.array([2.0])
    middle = x * x
    y = middle * x
    assert middle.stop_grad() is middle
    assert (middle + 1).requires_grad
    assert_same(jt.grad(y, x), [4])


def test_detach_and_start_grad_begin_a_fresh_history():
    x = jt.array([2.0])
    detached, restarted = (x * x).detach(), (x * x).stop_grad().start_grad()
    gradients = jt.grad(detached * restarted * x, [x, detached, restarted])
    assert [gradient.item() for gradient in gradients] == [16, 8, 8]


def test_no_grad_is_a_scope_and_a_decorator():
    x = jt.array([1.0])

    @jt.no_grad()
    def doubled():
        with jt.enable_grad():
            assert (x * 2).requires_grad
        return x * 2

    assert doubled().is_stop_grad()
    with jt.no_grad():
        assert not jt.zeros(1).requires_grad
    assert (x * 2).requires_grad


def test_no_grad_belongs_to_its_thread():
    marks = []
    with jt.no_grad():
        thread = threading.Thread(target=lambda: marks.append(jt.zeros(1).requires_grad))
        thread.start()
        thread.join()
    assert marks == [True]


def test_grad_under_no_grad_has_no_history():
    x = jt.array([3.0])
    y = x * x
    with jt.no_grad():
        gradient = jt.grad(y, x)
    assert gradient.item() == 6
    assert gradient.is_stop_grad()


def test_a_dropped_history_is_an_error_and_never_a_wrong_number():
    x = jt.array([3.0])
    y = x * x * x
    assert jt.grad(y, x, retain_graph=False).item() == 27
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        jt.grad(y, x)


def test_mistakes_raise_at_the_call():
    x = jt.array([1.0])
    with pytest.raises(TypeError, match=r"the loss must be a float Var, not int32\[1\]"):
        jt.grad(x.int32(), x)
    with pytest.raises(TypeError, match="a target must be a float Var"):
        jt.grad(x, [jt.array([1])])
    with pytest.raises(TypeError, match="a target must be a Var"):
        jt.grad(x, [np.ones(1)])
    with pytest.raises(RuntimeError, match="optimizer"):
        x.backward()
    with pytest.raises(RuntimeError, match="optimizer"):
        _ = x.grad
