"""Many steps, many shapes and long chains: nothing piles up, and the work grows in proportion."""

import gc
import sys

import numpy as np
import pytest

import jtvm as jt
from jtvm import nn
from jtvm.backends import recent_kernels
from jtvm.backends.cpu import kernel_cache
from jtvm.runtime.memory import memory_in_use
from jtvm.schedules.estimates import count_long_formulas
from tests.kernels import run, stored, whole_numbers

pytestmark = pytest.mark.usefixtures("nothing_pending")


@pytest.mark.parametrize("wrapped", [lambda step: step, jt.jit], ids=["plain", "jit"])
def test_steps_leak_nothing(wrapped):
    model, data = nn.Linear(4, 2), whole_numbers(6, 4)
    optimizer = nn.SGD(model.parameters(), lr=0.1, momentum=0.9)
    step = wrapped(lambda x: optimizer.step(model(x * jt.random((6, 4))).sum()))

    def usage_after(steps):
        for n in range(steps):
            optimizer.lr = 1 / (1 + n)
            step(jt.array(data))
        gc.collect()
        return sys.getallocatedblocks(), memory_in_use()

    (blocks, memory), (later_blocks, later_memory) = usage_after(300), usage_after(1000)
    assert later_blocks - blocks < 200
    assert later_memory == memory


def test_new_shapes_fill_only_bounded_caches(run_python):
    program = """
        import functools, gc, os, sys
        import numpy as np
        import jtvm as jt
        from jtvm.runtime import executor

        executor._MOST_PLANS = 8
        layer = jt.nn.Linear(4, 3)

        def meet(lengths):
            for length in lengths:
                layer(jt.array(np.ones((length, 4), "float32"))).sum().item()

        meet(range(520, 600))
        # Emptying the caches changes what comes after, so each count has a process of its own.
        for count in (30, 420):
            if not os.fork():
                meet(range(600, 600 + count))
                for each in gc.get_objects():
                    if type(each) is type(functools.cache(len)) and each.cache_info().maxsize:
                        each.cache_clear()
                gc.collect()
                print(sys.getallocatedblocks(), flush=True)
                os._exit(0)
            os.wait()
    """
    few, many = map(int, run_python(program).stdout.split())
    assert many - few < 300


def test_the_kernels_that_no_plan_holds_are_bounded(monkeypatch):
    monkeypatch.setattr(recent_kernels, "_MOST_KERNELS", 1)
    monkeypatch.setattr(kernel_cache, "_loaded", {})
    data = whole_numbers(3, 1, 7, 1, 2)
    x = stored(data)
    for _ in range(2):
        for axis in (0, 2, 4):
            np.testing.assert_array_equal(x.sum(axis).numpy(), data.sum(axis))
            assert len(kernel_cache._loaded) == 1
        gc.collect()


def gradient_of_chain(length):
    """With the number of calls that Python made for it, builds aside, and the templates."""
    x = y = stored(np.array([0.5, 2.0]))
    calls = iter(range(sys.maxsize))
    sys.setprofile(lambda *_: next(calls))
    try:
        for _ in range(length // 2):
            y = y.sin() + x
        gradient = jt.grad(y.sum(), x)
        activity = run(gradient)
    finally:
        sys.setprofile(None)
    return gradient.numpy(), next(calls), activity.schedules


def test_a_chain_longer_than_pythons_stack_takes_linear_work():
    _, few, _ = gradient_of_chain(400)
    gradient, many, schedules = gradient_of_chain(1200)
    x = y = np.array([0.5, 2.0])
    expected = 1
    for _ in range(600):
        y, expected = np.sin(y) + x, np.cos(y) * expected + 1
    np.testing.assert_allclose(gradient, expected)
    assert many < 3.5 * few
    # Tensor expressions would take minutes over a kernel of many sines.
    sines = [(count_long_formulas(x.kernel), x.template.name) for x in schedules]
    assert {template for count, template in sines if count > 8} == {"rows"}
