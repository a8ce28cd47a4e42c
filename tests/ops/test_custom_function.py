import gc

import pytest

import jtvm as jt
from tests.ops.checks import assert_close, assert_same


class Scaled(jt.Function):
    """Its gradient is wrong on purpose, to show whose is used."""

    def execute(self, factor, x):
        self.factor = factor
        return x * factor

    def grad(self, dout):
        return None, dout * self.factor * 10


class Exp(jt.Function):
    def execute(self, x):
        self.result = x.exp()
        return self.result

    def grad(self, dout):
        return dout * self.result


class SumAndProduct(jt.Function):
    def execute(self, a, b):
        self.a, self.b = a, b
        return a + b, "label", a * b

    def grad(self, of_sum, of_label, of_product):
        assert of_label is None
        if of_product is None:
            return of_sum, None
        return of_sum + of_product * self.b, of_sum + of_product * self.a


def test_the_users_gradient_is_used():
    x = jt.array([1.0, 2.0])
    y = Scaled.apply(3, x)
    assert_same(y, [3, 6])
    assert_same(jt.grad(y, x), [30, 30])


def test_each_call_has_its_own_state():
    x, scaled = jt.array([1.0]), Scaled()
    first, second = scaled(2, x), scaled(5, x)
    assert (jt.grad(first, x).item(), jt.grad(second, x).item()) == (20, 50)


def test_several_outputs_and_unused_ones():
    a, b = jt.array([2.0]), jt.array([5.0])
    total, label, product = SumAndProduct()(a, b)
    assert label == "label"
    assert [g.item() for g in jt.grad(total + product, [a, b])] == [6, 3]
    with jt.flag_scope(log_silent=1):
        assert [g.item() for g in jt.grad(total, [a, b])] == [1, 0]


def test_second_derivative():
    x = jt.array([0.0, 1.0])
    assert_close(jt.grad(jt.grad(Exp.apply(2 * x), x), x), (4 * (2 * x).exp()).numpy())


def test_execute_cannot_change_the_callers_var():
    class Meddling(jt.Function):
        def execute(self, x):
            x += 1
            return x.stop_grad()

        def grad(self, dout):
            return dout

    x = jt.array([1.0])
    y = Meddling.apply(x)
    assert (x.item(), y.item(), jt.grad(y, x).item()) == (1, 2, 1)


def test_a_kept_output_makes_no_cycle():
    gc.collect()
    gc.disable()
    try:
        before = jt.liveness_info()
        x = jt.array([1.0, 2.0])
        y = Exp.apply(x)
        jt.grad(y, x).sync()
        del x, y
        assert jt.liveness_info() == before
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("gradient", "text"),
    [(lambda dout: dout.sum(), r"float32\[1\], but its input"), (lambda d: (d, d), "2 gradients")],
)
def test_a_misshapen_gradient_is_refused(gradient, text):
    class Wrong(jt.Function):
        def execute(self, x):
            return x * 2

        def grad(self, dout):
            return gradient(dout)

    x = jt.array([1.0, 2.0])
    with pytest.raises(RuntimeError, match=text):
        jt.grad(Wrong.apply(x), x)
