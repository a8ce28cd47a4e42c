"""`exclude_pass` changes the plan, and not the values."""

import numpy as np
import pytest
import torch

import jtvm as jt
from tests.compiler.random_graphs import check_program
from tests.kernels import address_of, bytes_allocated_by, run, stored, whole_numbers

pytestmark = pytest.mark.usefixtures("nothing_pending")

IMAGES, WEIGHTS = whole_numbers(2, 8, 6, 6), whole_numbers(8, 8, 3, 3)


def convolution():
    """Its result and the gradient of its input, each with PyTorch's."""
    x, reference = stored(IMAGES), torch.tensor(IMAGES, requires_grad=True)
    y = jt.nn.conv2d(x, stored(WEIGHTS), padding=1)
    expected = torch.conv2d(reference, torch.tensor(WEIGHTS), padding=1)
    expected.square().sum().backward()
    return [(y, expected.detach().numpy()), (jt.grad(y * y, x), reference.grad.numpy())]


def twice_the_same():
    x = stored(IMAGES)
    return [(x @ x + x @ x, 2 * IMAGES @ IMAGES)]


def chain():
    return [((stored(IMAGES).abs() + 1) * 3, (abs(IMAGES) + 1) * 3)]


def kernels(case, excluded):
    with jt.flag_scope(exclude_pass=excluded):
        pairs = case()
        schedules = run(*(var for var, _ in pairs)).schedules
    for var, expected in pairs:
        np.testing.assert_array_equal(var.numpy(), expected)
    return [schedule.kernel for schedule in schedules]


def is_guarded(kernel):
    return any(access.guard.axes for access in kernel.accesses())


@pytest.mark.parametrize(
    ("name", "case", "measure", "with_it", "without"),
    [
        ("simplify", twice_the_same, lambda kernel: len(kernel.folds), 1, 2),
        ("products", convolution, lambda k: bool(k.contraction) and is_guarded(k), 0, 1),
        ("inversion", convolution, lambda kernel: kernel.is_scatter, 0, 1),
        ("contractions", convolution, lambda kernel: bool(kernel.contraction), 2, 0),
        ("fusion", twice_the_same, lambda kernel: 1, 1, 2),
        ("fusion, materialise", chain, lambda kernel: 1, 1, 3),
        ("*", chain, lambda kernel: 1, 1, 3),
        ("*", convolution, lambda kernel: bool(kernel.contraction), 2, 0),
    ],
)
def test_a_pass_is_turned_off(name, case, measure, with_it, without):
    assert sum(map(measure, kernels(case, ""))) == with_it
    assert sum(map(measure, kernels(case, name))) == without


def test_an_unknown_name_does_nothing():
    assert kernels(convolution, "inverse,fus") == kernels(convolution, "")


@pytest.mark.parametrize(("excluded", "is_row_major"), [("", False), ("layouts", True)])
def test_without_layouts_a_result_is_row_major(excluded, is_row_major):
    with jt.flag_scope(exclude_pass=excluded):
        y = stored(IMAGES).transpose(0, 2, 3, 1) + 1
        y.sync()
    assert (y._node.buffer.layout is None) == is_row_major
    np.testing.assert_array_equal(y.numpy(), IMAGES.transpose(0, 2, 3, 1) + 1)


@pytest.mark.parametrize(("excluded", "is_in_place"), [("", True), ("memory", False)])
def test_without_memory_a_step_overwrites_nothing(excluded, is_in_place):
    w = stored(WEIGHTS)
    optimizer, before = jt.optim.SGD([w], lr=0.25), address_of(w)
    with jt.flag_scope(exclude_pass=excluded):
        optimizer.step((w * w).sum())
    assert (address_of(w) == before) == is_in_place
    np.testing.assert_array_equal(w.numpy(), WEIGHTS / 2)


def test_the_product_inside_a_matmul_is_never_stored():
    a = stored(whole_numbers(64, 64))
    with jt.flag_scope(exclude_pass="*"):
        assert bytes_allocated_by((a @ a).sync) == 64 * 64 * 4


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_need_no_pass(seed):
    with jt.flag_scope(exclude_pass="*"):
        check_program(seed, steps=6)
