import numpy as np
import pytest

import jtvm as jt
from jtvm import nn
from jtvm.runtime.memory import memory_in_use

pytestmark = pytest.mark.usefixtures("nothing_pending")


def plainly(function, *args, **kwargs):
    return function(*args, **kwargs)


def assert_as_without(program):
    jt.set_seed(0)
    expected = jt.fetch_sync(program(plainly))
    jt.set_seed(0)
    for actual, wanted in zip(jt.fetch_sync(program(jt.checkpoint)), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)


def test_draws_repeat_and_statistics_move_once():
    def program(call):
        block = nn.Sequential(nn.BatchNorm(4), nn.Dropout(0.5), nn.Tanh()).train()
        x = jt.randn(5, 4).sync()
        loss = call(block, x).sqr().sum().sync()
        return [*jt.grad(loss, [x, block[0].weight]), block[0].running_mean, jt.rand(5, 4)]

    assert_as_without(program)


def test_nested_checkpoints_closures_and_second_derivatives():
    def program(call):
        x, w = jt.randn(5).sync(), jt.randn(5).sync()
        captured = x * w

        def outer(a, gain):
            inner = call(lambda b: (b * captured).sin(), a * gain)
            return {"pair": (inner * inner, (inner * w)[jt.array([1, 0, 1, 4, 2])]), "gain": gain}

        first, second = call(outer, x, gain=2)["pair"]
        dx, dw = jt.grad((first * second).sum(), [x, w])
        return [dx, dw, jt.grad((dx * dw).sum(), x)]

    assert_as_without(program)


def test_a_sync_inside_and_an_empty_input():
    def program(call):
        inputs = jt.randn(5).sync(), jt.zeros((0, 3))
        return [jt.grad(call(lambda a: a.sin().sync().sqr().sqr(), x).sum(), x) for x in inputs]

    assert_as_without(program)


ROWS, WIDTH, BLOCKS, LAYERS = 8192, 16, 6, 4
ACTIVATION = ROWS * WIDTH * 4


def deep_loss(call, blocks, x):
    for block in blocks:
        x = call(block, x)
    return x.sqr().mean()


def deep_model():
    layers = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(BLOCKS * LAYERS))
    blocks = [
        nn.Sequential(*(m for _ in range(LAYERS) for m in (next(layers), nn.ReLU())))
        for _ in range(BLOCKS)
    ]
    optimizer = nn.SGD([p for block in blocks for p in block.parameters()], 0.1)
    return blocks, optimizer, jt.randn(ROWS, WIDTH).sync()


@pytest.mark.cpu_only
def test_a_step_in_one_plan_needs_less_memory():
    blocks, optimizer, x = deep_model()

    def peak(call):
        jt.gc()
        with jt.flag_scope(use_stat_allocator=1):
            optimizer.step(deep_loss(call, blocks, x))
            return (
                jt.flags.stat_allocator_total_alloc_byte + memory_in_use()["arena"]
            ) / ACTIVATION

    assert peak(plainly) >= BLOCKS * LAYERS
    assert peak(jt.checkpoint) <= BLOCKS + LAYERS + 4


def test_a_computed_loss_keeps_only_the_inputs_of_the_blocks():
    blocks, _, x = deep_model()
    with jt.flag_scope(use_stat_allocator=2):
        loss = deep_loss(jt.checkpoint, blocks, x).sync()
        held = jt.flags.stat_allocator_total_alloc_byte - jt.flags.stat_allocator_total_free_byte
    assert loss.requires_grad
    assert held // ACTIVATION == BLOCKS - 1


def test_it_takes_a_function():
    with jt.no_grad():
        assert jt.checkpoint(lambda a, b: a + b, 1, b=2, use_reentrant=False) == 3
    with pytest.raises(TypeError, match="a function or a module first"):
        jt.checkpoint(jt.ones(2), abs)
