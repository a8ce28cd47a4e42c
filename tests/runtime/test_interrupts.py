"""Ctrl-C at every point of a step, and in the middle of a long one."""

import gc
import itertools
import signal

import numpy as np
import pytest

import jtvm as jt
from jtvm import nn
from jtvm.interrupts import AnotherInterrupt, allow_interrupt, handle_interrupts, uninterrupted
from jtvm.runtime import executor, stopping
from jtvm.runtime.backlog import backlog
from jtvm.runtime.recorder import recorders
from tests.kernels import stored, whole_numbers

pytestmark = pytest.mark.usefixtures("nothing_pending")


@pytest.fixture(autouse=True)
def _pythons_own_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def is_interrupted(function, point):
    """Ctrl-C comes at that one of the points where Python looks for signals, if there is one."""
    is_over, has_come = [], []

    def count_down(*_):
        nonlocal point
        if is_over:
            return None
        if (point := point - 1) < 0:
            has_come.append(True)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            handle_interrupts()
        return AnotherInterrupt()

    signal.signal(signal.SIGINT, count_down)
    try:
        signal.raise_signal(signal.SIGINT)
        function()
        is_over.append(True)
        allow_interrupt()
    except KeyboardInterrupt:
        return True
    assert not has_come, "Ctrl-C was lost"
    return False


class Trainee:
    """Its gradients are constant, so its state shows exactly how many steps it has taken."""

    def __init__(self, rows=4, width=3):
        self._data = whole_numbers(rows, width, dtype="float64")
        self.x = stored(self._data).stop_grad()
        self.weights = [stored(np.zeros((width, width))) for _ in range(3)]
        self.optimizer = nn.SGD(self.weights, lr=1, momentum=1)

    def step(self):
        with jt.no_grad():
            x = self.x * 1
        self.optimizer.step(sum((x @ w).sum() * n for n, w in enumerate(self.weights, 1)))

    def check(self):
        steps, slope = self.optimizer.n_step, self._data.sum(0)[:, None]
        velocities = self.optimizer.param_groups[0]["values"]
        for n, (weight, velocity) in enumerate(zip(self.weights, velocities, strict=True), 1):
            assert (velocity.numpy() == slope * n * steps).all()
            assert (weight.numpy() == -slope * n * steps * (steps + 1) / 2).all()
        assert (jt.flags.no_grad, backlog.paused, gc.isenabled(), recorders) == (0, 0, True, {})


@pytest.mark.parametrize(("kind", "stride"), [("plain", 3), ("replayed", 1), ("recorded", 23)])
def test_ctrl_c_at_any_point_is_raised_and_leaves_whole_steps(kind, stride):
    trainee = Trainee()
    step = jt.jit(trainee.step) if kind == "replayed" else trainee.step
    for _ in range(5):
        step()
    held, untaken = jt.number_of_hold_vars(), 0
    for point in itertools.count(0, stride):
        before = trainee.optimizer.n_step
        if not is_interrupted(jt.jit(step) if kind == "recorded" else step, point):
            break
        trainee.check()
        untaken += trainee.optimizer.n_step == before
        step()
    trainee.check()
    assert 10 < untaken < point / stride
    gc.collect()
    assert jt.number_of_hold_vars() == held
    jt.graph_check()


@pytest.mark.parametrize("next_handler", [None, signal.SIG_IGN])
def test_a_handler_that_passes_ctrl_c_on_is_called_once_and_cuts_nothing_short(next_handler):
    events = []

    def handler(number, frame):
        events.append("handled")
        if next_handler:
            signal.signal(signal.SIGINT, next_handler)
        earlier(number, frame)

    @uninterrupted
    def work():
        signal.raise_signal(signal.SIGINT)
        events.append("finished")

    handle_interrupts()
    earlier = signal.signal(signal.SIGINT, handler)
    with pytest.raises(KeyboardInterrupt):
        _ = work(), allow_interrupt()
    assert events == ["handled", "finished"]
    assert signal.getsignal(signal.SIGINT) == (next_handler or handler)


@pytest.fixture
def _all_plans_are_long(monkeypatch):
    monkeypatch.setattr(stopping, "LONG_CYCLES", 0)
    monkeypatch.setattr(executor, "_by_references", {})
    monkeypatch.setattr(executor, "_by_request", {})


@pytest.mark.usefixtures("_all_plans_are_long")
def test_a_long_replay_of_two_optimizers_takes_both_steps_or_none():
    first, second = Trainee(5), Trainee(5)
    step = jt.jit(lambda: (first.step(), second.step()))
    for _ in range(5):
        step()
    for point in itertools.count(0, 3):
        if not is_interrupted(step, point):
            break
        first.check()
        second.check()
        assert first.optimizer.n_step == second.optimizer.n_step
    assert point > 30


def test_ctrl_c_ends_a_step_of_many_minutes_and_a_first_compile(run_python, tmp_path):
    """If it did not, the program would run out of time."""
    program = """
        import os, signal, sys, threading, time
        import numpy as np
        import jtvm as jt

        def interrupt(function, is_time):
            def watch():
                while not is_time():
                    time.sleep(0.01)
                os.kill(os.getpid(), signal.SIGINT)

            threading.Thread(target=watch).start()
            try:
                function()
            except KeyboardInterrupt:
                return
            sys.exit("it ran to its end")

        w = jt.array([1.0])
        optimizer = jt.nn.SGD([w], lr=1)

        def step(x):
            optimizer.step((x[:, None] * w - x[None]).abs().sum(1).sum())

        x = jt.array(np.arange(4_000_000, dtype="float32")).stop_grad()
        interrupt(lambda: step(x), lambda: "tvm.ir" in sys.modules)
        interrupt(lambda: step(x), lambda: "jtvm-long-plan" in str(threading.enumerate()))
        assert (w.item(), optimizer.n_step) == (1, 0)
        w.assign(jt.array([3.0]))
        step(jt.array([1.0, 2.0]).stop_grad())
        assert (w.item(), optimizer.n_step) == (-3, 1)
    """
    run_python(program, JTVM_HOME=tmp_path)
