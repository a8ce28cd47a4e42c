import gc
import itertools

import numpy as np
import pytest

import jtvm as jt
from jtvm import nn
from jtvm.errors import ArgumentError, CustomOpError, DTypeError, GradientError, ShapeError
from jtvm.reference.evaluator import evaluate


def square(x, calls=None):
    def forward(np, data):
        if calls is not None:
            calls.append("forward")
        np.square(data["inputs"][0], out=data["outputs"][0])

    def backward(np, data):
        np.copyto(data["outputs"][0], 2 * data["inputs"][0] * data["dout"])

    return jt.numpy_code(x.shape, x.dtype, [x], forward, [backward])


def test_it_runs_once_and_only_when_needed():
    calls = []
    y = square(square(jt.array([1.0, 2.0]) + 1, calls) + 1, calls) + 1
    assert not calls
    assert y.tolist() == y.tolist() == [26, 101]
    assert len(calls) == 2


def test_several_outputs_share_one_call_and_each_has_a_gradient():
    calls = []

    def forward(np, data):
        calls.append("forward")
        (a, b), (product, exponential, count) = data["inputs"], data["outputs"]
        product[:], exponential[:], count[:] = a * b, np.exp(a), a.size

    def of_a(np, data):
        factor = data["f_outputs"][1] if data["out_index"] else data["inputs"][1]
        data["outputs"][0][:] = data["dout"] * factor

    def of_b(np, data):
        if data["out_index"] == 0:
            data["outputs"][0][:] = data["dout"] * data["inputs"][0]

    a, b = jt.array([1.0, 2.0]), jt.array([3.0, 5.0])
    shapes, dtypes = [[2], [2], [1]], ["float32", jt.float32, "int64"]
    product, exponential, count = jt.numpy_code(shapes, dtypes, [a, b], forward, [of_a, of_b])
    product.sync(weak_sync=False)
    assert (product.tolist(), count.item(), count.dtype) == ([3, 10], 2, "int64")
    grad_a, grad_b = jt.grad(product + exponential, [a, b])
    np.testing.assert_allclose(grad_a.numpy(), np.exp([1, 2]) + np.array([3, 5]), 1e-6)
    assert grad_b.tolist() == [1, 2]
    assert len(calls) == 1


def test_it_takes_views_and_no_inputs_and_cannot_change_an_input():
    def spoil(np, data):
        data["outputs"][0][:] = data["inputs"][0]
        data["inputs"][0][:] = 0

    x = jt.array([[1.0, 2.0], [3.0, 4.0]])
    assert jt.numpy_code([2, 2], "float32", [x, x], spoil).tolist() == x.tolist() != [[0, 0]] * 2
    assert square(x.t()).tolist() == [[1, 9], [4, 16]]
    assert jt.numpy_code([1], "int32", [], lambda _, data: data["outputs"][0].fill(7)).item() == 7


def test_the_function_may_use_jtvm():
    def forward(np, data):
        data["outputs"][0][:] = (jt.array(data["inputs"][0]) + 1).numpy()

    y = jt.numpy_code([2], "float32", [jt.array([1.0, 2.0])], forward)
    later = y + 1
    assert (y.tolist(), later.tolist()) == ([2, 3], [3, 4])


def test_the_reference_and_eager_execution_agree():
    assert evaluate([square(jt.array([3.0, 4.0]))._node])[0].tolist() == [9, 16]
    calls = []
    with jt.flag_scope(lazy_execution=0):
        y = square(jt.array([3.0, 4.0]), calls)
    assert (len(calls), y.tolist()) == (1, [9, 16])


def test_an_exception_reaches_the_reader_and_loses_nothing():
    faults = [KeyError("missing")]

    def forward(np, data):
        if faults:
            raise faults[0]
        data["outputs"][0][:] = data["inputs"][0]

    w = jt.array([1.0, 2.0])
    optimizer = nn.SGD([w], lr=0.25)
    scale = jt.numpy_code([2], "float32", [jt.array([4.0, 4.0])], forward)
    assert (w + 1).tolist() == [2, 3]
    with pytest.raises(CustomOpError, match=r"test_numpy_code.py:\d+ raised KeyError") as caught:
        optimizer.step((w * scale).sum())
    assert caught.value.__cause__ is faults.pop()
    assert w.tolist() == [1, 2]
    optimizer.step((w * scale).sum())
    assert w.tolist() == [0, 1]


@pytest.mark.parametrize("wrapper", [lambda step: step, jt.jit])
def test_training_gives_fresh_values_and_keeps_no_history(wrapper, nothing_pending):
    w = jt.array([1.0, 2.0])
    optimizer = nn.SGD([w], lr=0.25)

    @wrapper
    def step():
        loss = square(w).sum()
        optimizer.step(loss)
        return loss

    counts = []
    with jt.log_capture_scope(log_silent=1) as logs:
        for n in range(12):
            assert step().item() == 5 / 4**n
            gc.collect(0)
            counts.append(jt.number_of_lived_vars())
    assert counts[-1] == counts[3]
    assert not any("plain function" in log["msg"] for log in logs)


def test_jit_replays_a_closure_only_if_it_closes_over_the_same():
    def shifted(x, shifts):
        def forward(np, data):
            np.add(data["inputs"][0], shifts[0], out=data["outputs"][0])

        return jt.numpy_code(x.shape, x.dtype, [x], forward) * 2

    # An iterator's state is hidden from `jit`.
    bodies, numbers = itertools.count(), itertools.chain([1, 1, 1], itertools.count(2))

    @jt.jit
    def steady(x):
        return shifted(x, (3 + 0 * next(bodies),))

    assert [steady(jt.array([float(n)])).item() for n in range(6)] == [6, 8, 10, 12, 14, 16]
    assert next(bodies) == 2
    changing = jt.jit(lambda x: shifted(x, [next(numbers)]))
    assert [changing(jt.array([0.0])).item() for _ in range(6)] == [2, 2, 2, 4, 6, 8]


def test_a_checkpoint_keeps_the_result():
    x, calls = jt.array([1.0, 2.0]), []
    y = jt.checkpoint(lambda x: square(x * x, calls) * x, x)
    assert (jt.grad(y, x).tolist(), len(calls)) == ([5, 80], 1)


def test_a_missing_gradient_is_an_error():
    x = jt.array([1.0, 2.0])
    with pytest.raises(GradientError, match="input 0 needs a gradient"):
        jt.grad(jt.numpy_code([2], "float32", [x], lambda np, data: None), x)
    with pytest.raises(GradientError, match="backward of numpy_code has no gradient"):
        jt.grad(jt.grad(square(x), x), x)


@pytest.mark.parametrize(
    "forward",
    [
        lambda np, data: data.update(outputs=[np.ones(1)]),
        lambda np, data: np.ones(1),
        lambda np, data: [np.ones(2).sum()],
    ],
)
def test_replacing_or_only_returning_an_output_is_an_error(forward):
    y = jt.numpy_code([1], "float32", [], forward)
    with pytest.raises(CustomOpError, match="filled in place"):
        y.sync()


@pytest.mark.parametrize("value", [0, 2])
def test_a_function_may_return_what_it_filled(value):
    y = jt.numpy_code([1], "float32", [], lambda np, data: np.add(value, 0, data["outputs"][0]))
    assert y.item() == value


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (([-1], "float32", [], print), ShapeError),
        (([[1]], ["float32", "float32"], [], print), ArgumentError),
        (([1], "float32", 3, print), DTypeError),
        (([1], "float32", [], None), DTypeError),
        (([1], "float32", [], print, [print]), ArgumentError),
    ],
)
def test_bad_arguments(arguments, error):
    with pytest.raises(error, match="numpy_code"):
        jt.numpy_code(*arguments)


@pytest.mark.parametrize("function", [jt.compile_custom_op, jt.compile_custom_ops])
def test_compile_custom_op_says_what_to_use(function):
    with pytest.raises(CustomOpError, match=r"jt\.code.*jt\.numpy_code"):
        function("header", "source", "name")


def shifted_by(read):
    return lambda np, data: np.add(data["inputs"][0], read(), out=data["outputs"][0])


def test_a_replay_does_not_read_the_list_of_an_earlier_call():
    bodies = itertools.count()

    @jt.jit
    def shifted(x, shifts):
        next(bodies)
        return jt.numpy_code(x.shape, x.dtype, [x], shifted_by(lambda: shifts[0]))

    x, shifts = jt.zeros(1), [1]
    assert [shifted(x, shifts).item() for _ in range(4)] == [1] * 4
    assert next(bodies) == 2
    shifts[0] = 5
    assert [shifted(x, [1]).item(), shifted(x, shifts).item()] == [1, 5]


def test_a_replay_does_not_read_the_layer_of_an_earlier_call():
    class Shift(jt.nn.Module):
        def __init__(self):
            self.by = 1

        @jt.jit
        def execute(self, x):
            return jt.numpy_code(x.shape, x.dtype, [x], shifted_by(lambda: self.by))

    x, first, second = jt.zeros(1), Shift(), Shift()
    assert [first(x).item() for _ in range(4)] == [1] * 4
    first.by = 9
    assert [second(x).item(), first(x).item()] == [1, 9]


def test_a_new_function_stands_for_an_earlier_one_until_that_changes():
    def forward_and_setter(shift):
        def set_shift(value):
            nonlocal shift
            shift = value

        return shifted_by(lambda: shift), set_shift

    bodies = itertools.count()

    @jt.jit
    def applied(x, forward):
        next(bodies)
        return jt.numpy_code(x.shape, x.dtype, [x], forward)

    x, pairs = jt.zeros(1), [forward_and_setter(1) for _ in range(5)]
    assert [applied(x, forward).item() for forward, _ in pairs[:4]] == [1] * 4
    assert next(bodies) == 2
    pairs[1][1](9)
    assert applied(x, pairs[4][0]).item() == 1
