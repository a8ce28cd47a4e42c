"""Graphs that no general plan serves still stop compiling."""

import numpy as np
import torch

import jtvm as jt
from tests.kernels import watch, whole_numbers

WEIGHTS = [whole_numbers(*shape) / 16 for shape in [(11, 13), (13, 13), (13,), (13, 17)]]


def unrolled(lib, x, first, again, bias, last):
    given, states = x @ first, []
    state = given[0].tanh()
    for turn in range(1, x.shape[0]):
        state = (given[turn] + state @ again + bias).tanh()
        states.append(state)
    out = lib.stack(states) @ last
    return (out * out).mean()


def check_length(length):
    x = whole_numbers(length, 5, 11) / 4
    mine = list(map(jt.array, WEIGHTS))
    theirs = [torch.tensor(weight, requires_grad=True) for weight in WEIGHTS]
    gradients = [g.stop_grad() for g in jt.grad(unrolled(jt, jt.array(x), *mine), mine)]
    with watch() as activity:
        jt.sync(gradients, weak_sync=False)
    unrolled(torch, torch.tensor(x), *theirs).backward()
    for got, weight in zip(gradients, theirs, strict=True):
        np.testing.assert_allclose(got.numpy(), weight.grad, atol=1e-6)
    return activity


def test_an_unrolled_loop_compiles_nothing_for_later_lengths_until_one_stays():
    for length in (14, 9, 21, 12, 16):
        check_length(length)
    for length in (8, 10, 23, 15, 27):
        assert not check_length(length).new_kernels
    assert [bool(check_length(18).new_kernels) for _ in range(5)] == [0, 0, 0, 1, 0]


def test_a_graph_whose_sizes_cannot_be_related_compiles_nothing_for_later_ones():
    def check(n, m):
        a, b = whole_numbers(7, n), whole_numbers(7, m, seed=1)
        out = jt.concat([jt.array(a), jt.array(b), jt.array(a)], dim=1).softmax(1)
        with watch() as activity:
            got = out.numpy()
        wanted = torch.tensor(np.concatenate([a, b, a], axis=1)).softmax(1)
        np.testing.assert_allclose(got, wanted, rtol=1e-5)
        return len(activity.new_kernels)

    sizes = np.random.default_rng(0).integers(8, 60, (24, 2)).tolist()
    assert not any([check(*pair) for pair in sizes][10:])
