"""The modes for debugging: `check_kernels`, `check_nan` and `lazy_execution=0`."""

import dataclasses
import math
import sys
import tracemalloc

import numpy as np
import pytest

import jtvm as jt
from jtvm import nn
from jtvm.backends.cpu.host import host_target
from jtvm.errors import CheckError
from jtvm.ir.kernel import Load
from jtvm.runtime.observing import observers
from tests.kernels import bytes_allocated_by, compiling_for, miscompiling, stored, swapping, watch

pytestmark = pytest.mark.usefixtures("nothing_pending")


@pytest.fixture
def checking():
    with jt.flag_scope(check_kernels=1):
        yield


@pytest.fixture
def checking_nans():
    with jt.flag_scope(check_nan=1):
        yield


def normal(*shape, dtype="float32"):
    return jt.array(np.random.default_rng(shape).normal(size=shape), dtype)


def below(lines=1):
    return f"{__file__}:{sys._getframe(1).f_lineno + lines}"


def message_of(compute):
    with pytest.raises(CheckError) as caught:
        compute()
    return str(caught.value)


def attention(x):
    return nn.softmax(x @ x.transpose(1, 2) * 0.25, -1) @ x


def test_the_first_wrong_kernel_is_named_with_its_line_and_its_error(checking):
    x = stored(np.array([[1, 2], [3, 5]], "float32"))
    with miscompiling(swapping("subtract", "add")):
        right = (x * x).stop_fuse()
        line = below()
        wrong = (right - x).stop_fuse()
        message = message_of((wrong - 1).sync)
    assert f"the kernel `subtract [2,2]`, made at {line}," in message
    assert "4 of 4 elements are wrong. The worst, at offset 3, is 30 and should be 20" in message
    assert "elementwise" in message


def reading_the_first_column_only(kernel):
    def moved(value):
        is_moved = isinstance(value, Load) and value.operand == 0 and kernel.contraction
        return dataclasses.replace(value, offset=value.offset * 0) if is_moved else value

    return dataclasses.replace(kernel, values=tuple(map(moved, kernel.values)))


def losing_the_last_term(kernel):
    extents = (x - (n in kernel.reduced) for n, x in enumerate(kernel.extents))
    return dataclasses.replace(kernel, extents=tuple(extents))


FAULTS = {
    "a function": (swapping("tanh", "erf"), lambda: (normal(40) * 0.01).exp().tanh()),
    "a sum": (losing_the_last_term, lambda: normal(3, 300).sum(1)),
    "a later pass": (swapping("exp", "abs"), lambda: nn.softmax(normal(3, 20), 1)),
    "a product": (reading_the_first_column_only, lambda: normal(9, 20) @ normal(20, 16)),
    "a scan": (swapping("add", "maximum"), lambda: normal(3, 20).cumsum(1)),
    "a sort": (swapping(True, False), lambda: normal(20).exp().argsort(descending=True)[0]),
    "a scatter": (
        swapping("add", "maximum"),
        lambda: normal(20).reindex_reduce("add", [3], ["@e0(i0)"], extras=[jt.arange(20) % 3]),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught_in_each_kind_of_kernel(checking, fault):
    change, build = FAULTS[fault]
    with miscompiling(change):
        assert "differs from the reference" in message_of(build().sync)
    build().sync()


def test_the_kernels_of_a_sweep_are_checked_block_by_block(checking):
    x = normal(4, 331, 8).stop_grad()
    with compiling_for(dataclasses.replace(host_target(), threads=2)):
        with watch() as activity, jt.flag_scope(check_nan=1):
            attention(x).sync()
        assert any(step.sweep and step.sweep.first_row for step in activity.plans[-1].steps)
        with miscompiling(swapping("exp", "abs")):
            assert "divide [148,~331] x8" in message_of(attention(x).sync)


@pytest.mark.parametrize("sync", [jt.sync_all, lambda: jt.sync([jt.ones(2) + 1])])
def test_a_wrong_kernel_is_not_hidden_by_a_second_try(checking, sync):
    with miscompiling(swapping("subtract", "add")):
        unread = normal(4) - 2
        message_of(sync)
    del unread


def test_a_step_that_fails_its_check_changes_no_parameter(checking):
    weight = stored(np.array([4, 8], "float32"))
    with miscompiling(swapping("subtract", "add")):
        message_of(lambda: jt.sync_step([(weight, weight - 1)]))
    assert weight.tolist() == [4, 8]
    jt.sync_step([(weight, weight - 1)])
    assert weight.tolist() == [3, 7]


@pytest.mark.parametrize("flag", ["check_kernels", "check_nan"])
def test_an_index_out_of_range_is_still_an_index_error(flag):
    picked = jt.ones(2)[jt.arange(2) + 1]
    with jt.flag_scope(**{flag: 1}), pytest.raises(IndexError):
        (picked / picked).sync()


def far_from_zero():
    return normal(4, 300) + 1000


# In each, a last bit decides much: it flips a comparison, or is all that a difference leaves.
TOUCHY = {
    "cancelling": lambda: (x := far_from_zero()) - x.mean(1, keepdims=True),
    "ties": lambda: jt.argmax(jt.tanh(normal(3, 50) * 9), 1)[0],
    "steps": lambda: normal(64)[(jt.arange(1, 30).float32().log().exp()).floor().int32()],
    "halves": lambda: nn.softmax(normal(4, 300, dtype="bfloat16"), 1).float16().sum(0),
    "infinities": lambda: jt.array([[math.inf, 1], [math.nan, 1], [3e38, 3e38]]).sum(1).sin(),
    "random": lambda: nn.dropout(jt.randn(500), 0.5, is_train=True),
}


@pytest.mark.parametrize("case", TOUCHY)
def test_rounding_raises_no_alarm_and_checking_changes_no_bit(case):
    results = []
    for is_checked in (1, 0):
        jt.set_global_seed(0)
        with jt.flag_scope(check_kernels=is_checked):
            results.append(TOUCHY[case]().numpy())
    np.testing.assert_array_equal(*results)


def test_winograd_raises_no_alarm_where_the_exact_result_is_zero(checking):
    image = np.zeros((4, 64, 16, 16), "float32")
    image[:, :, 5, 6] = np.random.default_rng(0).normal(size=(4, 64))
    with watch() as activity:
        nn.conv2d(stored(image), normal(64, 64, 3, 3), padding=1).sync()
    assert "winograd" in activity.templates


def test_the_kernels_for_changing_shapes_are_checked(checking):
    with jt.flag_scope(symbolic_shapes=1), watch() as activity:
        for rows in range(5, 13):
            nn.softmax(normal(rows, 7) * 3, 0).sync()
    assert any("for sizes in" in line for line in activity.planned)


def test_the_first_nan_is_traced_to_its_line_inside_a_fused_kernel(checking_nans):
    x = jt.array([4.0, -1.0])
    dropped = jt.where(x > 0, x.log(), 1.0)
    line = below()
    root = (x * dropped).sqrt()
    total = (root.exp() + 1).sum()
    assert f"from `sqrt`, of float32[2], made at {line}" in message_of(total.sync)


def test_a_nan_that_is_dropped_at_once_or_left_in_free_memory_is_none(checking_nans):
    x = jt.array([4.0, -1.0])
    assert jt.where(x > 0, x.sqrt(), 0.0).tolist() == [2, 0]
    litter = [jt.array([math.nan] * 4) for _ in range(8)]
    del litter
    assert jt.concat([x, x]).tolist() == [4, -1, 4, -1]


def test_a_nan_in_the_data_is_put_down_to_the_data(checking_nans):
    line = below()
    x = jt.array([[1.0, math.nan]] * 8)
    product = x.transpose() @ normal(8, 16)
    assert f"is in the data of a float32[8, 2], made at {line}" in message_of(product.sync)


def test_a_nan_in_a_gradient_is_traced_under_jit_and_spoils_no_parameter():
    weight = jt.array([3.0, 4.0])
    optimizer, line = jt.optim.SGD([weight], lr=0.5), below(4)

    @jt.jit
    def step(x):
        length = ((weight - x) ** 2).sum().sqrt()
        optimizer.step(length * 2)

    for _ in range(5):
        step(jt.array([100.0, 100.0]))
    before = weight.numpy()
    with jt.flag_scope(check_nan=1):
        assert f"made at {line} (backward)" in message_of(lambda: step(jt.array(before)))
    np.testing.assert_array_equal(weight.numpy(), before)


def test_with_lazy_execution_off_a_gradient_too_has_a_kernel_for_each_operator():
    x, counts = normal(40), []
    for is_lazy in (1, 0):
        with jt.flag_scope(lazy_execution=is_lazy):
            loss = (x.sin() * x).sum().sync()
            with watch() as activity:
                slope = jt.grad(loss, x).numpy()
        counts.append(len(activity.schedules))
        np.testing.assert_allclose(slope, np.sin(x.data) + x.data * np.cos(x.data), atol=1e-6)
    assert counts[0] == 1
    assert counts[1] >= 3


@pytest.mark.parametrize("flags", [{"check_kernels": 1}, {"check_nan": 1}, {"lazy_execution": 0}])
def test_no_mode_forms_the_product_inside_a_contraction(flags):
    side = 512
    a, b = normal(side, side), normal(side, side)

    def multiply():
        loss = (a[:, :, None] * b[None, :, :]).sum(1).sum()
        np.testing.assert_allclose(jt.grad(loss, a).numpy()[0], b.data.sum(1), atol=1e-4)

    with jt.flag_scope(**flags):
        multiply()
        tracemalloc.start()
        in_tensors = bytes_allocated_by(multiply)
        _, in_numpy = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert in_tensors + in_numpy < side**3 * 4 / 8


def test_the_variables_turn_the_checks_on_even_in_a_fork_and_else_nothing_is_loaded(run_python):
    program = """
        import os, sys
        import jtvm as jt
        if child := os.fork():
            sys.exit(os.waitpid(child, 0)[1])
        print("jtvm.reference" in sys.modules, jt.flags.check_kernels, jt.flags.check_nan)
        try:
            jt.array([-1.0]).sqrt().sync()
        except RuntimeError as error:
            print(error)
    """
    assert run_python(program).stdout == "False 0 0\n"
    flags, error = run_python(program, JTVM_CHECK=1, JTVM_CHECK_NAN=1).stdout.splitlines()
    assert flags == "True 1 1"
    assert error == "check_nan: the first NaN comes from `sqrt`, of float32[1], made at <string>:8"
    with jt.flag_scope(check_kernels=1, check_nan=1):
        assert len(observers) == 2
    assert not observers
