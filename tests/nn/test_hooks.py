import copy

import pytest

import jtvm as jt
from jtvm import nn


class Scale(nn.Module):
    def __init__(self):
        self.gain = jt.array([2.0, 3.0])

    def execute(self, x, shift=0.0):
        return x * self.gain + shift


def ones():
    return jt.array([1.0, 1.0])


def test_forward_hooks_see_and_replace_in_order():
    layer, seen = Scale(), []
    layer.register_pre_forward_hook(lambda module, args: args[0] + 1)
    handle = layer.register_forward_hook(lambda module, args, output: -output)
    layer.register_forward_hook(lambda *given: seen.append(given))
    assert layer(ones(), shift=1.0).tolist() == [-5, -7]
    ((module, (x,), output, keywords),) = seen
    assert (module, x.tolist(), output.tolist()) == (layer, [2, 2], [-5, -7])
    assert keywords == {"shift": 1.0}
    assert Scale()(ones()).tolist() == [2, 3]

    handle.remove()
    assert copy.deepcopy(layer)(ones()).tolist() == [4, 6]
    layer.remove_pre_forward_hook()
    layer.remove_forward_hook()
    assert layer(ones()).tolist() == [2, 3]
    assert len(seen) == 2


def test_backward_hooks_see_and_replace():
    layer, x, seen = Scale(), ones(), []
    layer.register_output_backward_hook(lambda grads: (grads[0] * 10,))
    layer.register_backward_hook(lambda module, *grads: seen.append(grads))
    layer.register_input_backward_hook(lambda grads: (-grads[0], None))
    dx, dgain = jt.grad(layer(x, 1.0), [x, layer.gain])
    assert (dx.tolist(), dgain.tolist()) == ([-20, -30], [10, 10])
    (((to_x, to_shift), (from_output,)),) = seen
    assert (to_x.tolist(), to_shift, from_output.tolist()) == ([20, 30], None, [10, 10])

    layer.remove_input_backward_hook()
    assert jt.grad(layer(x), x).tolist() == [20, 30]
    layer.remove_output_backward_hook()
    layer.remove_backward_hook()
    assert jt.grad(layer(x), x).tolist() == [2, 3]
    assert len(seen) == 2


def test_the_first_layers_backward_hook_runs_in_a_step():
    layer, seen = Scale(), []
    layer.register_backward_hook(lambda module, inputs, outputs: seen.append(outputs[0].tolist()))
    nn.SGD(layer.parameters(), lr=1).step(layer(ones().stop_grad()).sum())
    assert seen == [[1, 1]]
    assert layer.gain.tolist() == [1, 2]


def test_a_vars_hook_changes_what_passes_through_it():
    x = ones()
    y = x * 3
    loss = y.sqr()
    assert y.register_hook(lambda g: g * 2) is y
    jt.register_hook(y, lambda g: g + 1)
    assert jt.grad(loss, y).tolist() == [13, 13]
    del y
    assert jt.grad(loss, x).tolist() == [39, 39]
    jt.graph_check()


def test_a_hook_runs_once_where_a_gradient_ends_and_goes_on():
    x, factors = ones(), iter([2, 100])
    y = (x * 3).register_hook(lambda g: g * next(factors))
    assert [g.tolist() for g in jt.grad(y.sqr(), [x, y])] == [[36, 36], [12, 12]]


@pytest.mark.parametrize("wrapped", [lambda step: step, jt.jit], ids=["plain", "jit"])
def test_hooks_that_come_and_go_between_steps(wrapped):
    layer, factor = Scale(), [2.0]
    optimizer = nn.SGD(layer.parameters(), lr=1)
    step = wrapped(lambda x: optimizer.step(layer(x).sum()))

    def assert_steps_move_by(distance):
        for _ in range(4):
            before = layer.gain.numpy()
            step(ones())
            assert (before - layer.gain.numpy()).tolist() == [distance] * 2

    assert_steps_move_by(1)
    with layer.register_forward_hook(lambda module, args, output: output * factor[0]):
        assert_steps_move_by(2)
        factor[0] = 3.0
        assert_steps_move_by(3)
    with layer.register_output_backward_hook(lambda grads: -grads[0]):
        assert_steps_move_by(-1)
    assert_steps_move_by(1)
    layer.gain.register_hook(lambda g: g * factor[0])
    assert_steps_move_by(3)
    factor[0] = 5.0
    assert_steps_move_by(5)


def test_mistakes():
    layer, x = Scale(), ones()
    with pytest.raises(TypeError, match="a hook is a function"):
        layer.register_forward_hook(None)
    with pytest.raises(TypeError, match="float Var"):
        jt.array([1]).register_hook(print)
    layer.register_output_backward_hook(lambda grads: grads * 2)
    with pytest.raises(RuntimeError, match="2 gradients for 1"):
        jt.grad(layer(x), x)
    with pytest.raises(RuntimeError, match=r"shape \[2\], not \[1\]"):
        jt.grad(x.register_hook(lambda g: g.sum()) * 2, x)
