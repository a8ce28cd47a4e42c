"""A history that comes up again has its gradients folded into one node, to the same effect."""

import weakref

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import optim
from jtvm.errors import IndexingError
from jtvm.graph import folding
from jtvm.runtime import executor

pytestmark = pytest.mark.usefixtures("nothing_pending")
TURNS, WIDTH, STEPS = 5, 4, 6


@pytest.fixture(autouse=True)
def _no_known_histories(monkeypatch):
    monkeypatch.setattr(folding, "_histories", {})


@pytest.fixture
def walks(monkeypatch):
    """The labels of the operators in each walk."""
    seen, walk = [], executor.walk

    def watched(*args):
        graph = walk(*args)
        seen.append([node.op.label for node in graph.pending])
        return graph

    monkeypatch.setattr(executor, "walk", watched)
    return seen


def recurrent(step, table, gain, shift):
    """`gain` gets its gradient through a reshape, and a number changes at every step."""
    state = table[0]
    for turn in range(1, TURNS):
        state = (state * gain.reshape(WIDTH) + table[turn]).tanh() * (1 + step / 10)
    return (state + shift).softmax(0)[1:].sum()


def moving_rows(step, table, gain, shift):
    return recurrent(0, table, gain, shift * table[step // 4])


def swapped_operands(step, table, gain, shift):
    """From the fifth step on the operators are the same, but are wired differently."""
    first, second = table[0].sin(), table[1].sin()
    return recurrent(0, table, gain, shift + (first * second if step < 4 else first * first))


def sliced_parameter(step, table, gain, shift):
    """The last operator of a gradient takes the slice's start at run time."""
    return recurrent(0, table, gain, shift[1:3].sum())


def start():
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype("float32") for shape in [(TURNS, WIDTH), (2, 2), WIDTH]]


def expected(program, steps=STEPS, calls=1):
    parameters = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in start()]
    optimizer = torch.optim.SGD(parameters, 0.5)
    for step in range(steps):
        optimizer.zero_grad()
        (program(step, *parameters) * calls).backward()
        optimizer.step()
    return [x.detach().numpy() for x in parameters], [x.grad.numpy() for x in parameters]


def training():
    parameters = [jt.array(x) for x in start()]
    return parameters, optim.SGD(parameters, 0.5)


def assert_all_close(variables, arrays):
    for variable, array in zip(variables, arrays, strict=True):
        np.testing.assert_allclose(variable.numpy(), array, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("program", [recurrent, moving_rows, swapped_operands, sliced_parameter])
def test_steps_match_torch(program):
    parameters, optimizer = training()
    for step in range(STEPS):
        optimizer.step(program(step, *parameters))
    values, gradients = expected(program)
    assert_all_close(parameters, values)
    assert_all_close([x.opt_grad(optimizer) for x in parameters], gradients)


def test_a_repeated_step_walks_few_nodes_and_needs_no_new_plan(walks):
    parameters, optimizer = training()
    for step in range(2):
        optimizer.step(recurrent(step, *parameters))
    plain = walks[-1]
    with jt.log_capture_scope(log_v=10, log_silent=1) as logs:
        optimizer.step(recurrent(2, *parameters))
        assert walks[-1] == plain
        walks.clear()
        optimizer.step(recurrent(3, *parameters))
    (labels,) = walks
    assert "gradients" in labels
    assert len(labels) < len(plain) / 2
    assert not [entry for entry in logs if entry["msg"].startswith("Planned")]


def test_gradients_are_gathered_over_several_calls():
    parameters, optimizer = training()
    for step in range(4):
        optimizer.backward(recurrent(step, *parameters))
        optimizer.step(recurrent(step, *parameters))
    assert_all_close(parameters, expected(recurrent, steps=4, calls=2)[0])


def test_a_bad_batch_changes_nothing():
    def indexed(step, table, gain, shift, order=(3, 2, 1, 0)):
        indices = jt.array(order) + 0 if isinstance(table, jt.Var) else list(order)
        return recurrent(step, table, gain, shift[indices])

    parameters, optimizer = training()
    for step in range(STEPS):
        if step == 4:
            with pytest.raises(IndexingError, match="index 9"):
                optimizer.step(indexed(step, *parameters, order=(3, 2, 1, 9)))
        optimizer.step(indexed(step, *parameters))
    assert_all_close(parameters, expected(indexed)[0])


def test_a_custom_gradient_runs_at_every_step_and_is_not_kept():
    calls = []

    class Noted(jt.Function):
        def execute(self, x):
            return x + 0

        def grad(self, dout):
            calls.append(weakref.ref(self))
            return dout

    parameters, optimizer = training()
    table, gain, shift = parameters
    loss = recurrent(0, table, gain, Noted.apply(shift))
    for _ in range(4):
        optimizer.backward(loss, retain_graph=True)
    del loss
    assert [call() for call in calls] == [None] * 4
