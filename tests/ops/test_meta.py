import numpy as np
import pytest
import torch
from torch.nn import functional

import jtvm as jt
from tests.ops.checks import assert_same, check_against_torch, sample


def test_broadcast_follows_numpy_both_ways():
    data = sample(2, 1)
    assert_same(jt.broadcast(data, [3, 1, 4]), np.broadcast_to(data, (3, 2, 4)))
    assert_same(jt.broadcast_var(data, jt.zeros(5)), np.broadcast_to(data, (2, 5)))
    assert jt.zeros((2, 3)).broadcast([1, 3]).shape == [2, 3]


@pytest.mark.parametrize("dims", [[1], [-1]])
def test_broadcast_along_new_axes(dims):
    x = jt.array([1.0, 2.0, 3.0])
    result = x.broadcast([3, 2], dims)
    assert_same(result, [[1, 1], [2, 2], [3, 3]])
    assert_same(jt.grad(result, x), [2, 2, 2])
    assert x.broadcast([2], dims).shape == [3, 2]
    assert x.sum().broadcast([3, 2], [0, 1]).shape == [3, 2]


def test_matmul_spelled_in_meta_operators():
    def spelled(a, b):
        return (a.broadcast([3, 5, 7], dims=[2]) * b.broadcast([3, 5, 7], dims=[0])).sum(1)

    check_against_torch(spelled, torch.matmul, sample(3, 5), sample(5, 7))


def test_convolution_spelled_with_reindex():
    def spelled(x, w):
        space = [2, 5, 3, 4, 3, 3, 3]
        patches = x.reindex(space, ["i0", "i2", "i3*2-1+i5", "i4*2-1+i6"])
        return (patches * w.broadcast(space, [0, 3, 4])).sum([2, 5, 6])

    check_against_torch(
        spelled,
        lambda x, w: functional.conv2d(x, w, stride=2, padding=1),
        sample(2, 3, 7, 5),
        sample(5, 3, 3, 3),
    )


def test_pooling_spelled_with_reindex_reduce():
    check_against_torch(
        lambda x: x.reindex_reduce("max", [3, 2, 3], ["i0", "i1/2", "i2/2"]),
        lambda x: functional.max_pool2d(x, 2),
        sample(3, 5, 7),
    )


def test_index():
    rows, columns = jt.index([2, 3])
    assert_same(rows, np.indices((2, 3))[0], "int32")
    assert_same(columns, np.indices((2, 3))[1], "int32")
    assert_same(jt.zeros((2, 3)).index(-1), np.indices((2, 3))[1])


@pytest.mark.parametrize(
    ("index", "conditions", "expected"),
    [
        ("i0-1", [], [-1, 10, 20, 30]),
        ("xshape0-1-i0", [], [30, 20, 10, -1]),
        ("yshape0-1-i0", [], [-1, 30, 20, 10]),
        ("(i0-1)/2", [], [10, 10, 10, 20]),
        ("(i0-1)%2", [], [-1, 10, 20, 10]),
        ("i0*0.7", [], [10, 10, 20, 30]),
        ("std::min(i0, 2)", ["i0==0", "i0>1 && i0<3"], [-1, 20, -1, 30]),
        ("i0<2 ? 2 : 0", [], [30, 30, 10, 10]),
    ],
)
def test_index_strings(index, conditions, expected):
    assert_same(jt.reindex([10, 20, 30], [4], [index], -1, conditions), expected)


def test_extras():
    x, positions = jt.array([10.0, 20.0, 30.0]), jt.array([2.9, 0.2, 7.0, 2.0])
    result = x.reindex([4], ["@e0(i0)"], extras=[positions])
    assert_same(result, [30, 10, 0, 30])
    assert_same(jt.grad(result, x), [1, 0, 2])


def test_a_read_outside_an_extra_is_an_index_error():
    x, positions = jt.array([10.0, 20.0]), jt.array([1, 0])
    with pytest.raises(IndexError, match="@e0"):
        x.reindex([3], ["@e0(i0)"], extras=[positions]).numpy()
    assert_same(x.reindex([3], ["@e0(i0)"], 5, ["i0>1"], [positions]), [20, 10, 5])


def test_reindex_var():
    x = jt.array([[1, 2], [3, 4]])
    indices = [jt.array([0, 1, 2, -1]), jt.array([1, 0, 0, 0])]
    assert_same(x.reindex_var(indices), [2, 3, 0, 0])
    assert_same(x.reindex(indices), [2, 3, 0, 0])


@pytest.mark.parametrize(
    ("op", "expected"),
    [("add", [5, 0, 4]), ("multiply", [6, 1, 4]), ("maximum", [3, -np.inf, 4])],
)
def test_reindex_reduce_leaves_the_identity_in_untouched_cells(op, expected):
    values, cells = jt.array([2.0, 3.0, 4.0, 9.0]), jt.array([0, 0, 2, 3])
    assert_same(values.reindex_reduce(op, [3], ["@e0(i0)"], extras=[cells]), expected)


def test_in_reindex_reduce_y_is_the_input():
    y = jt.array([1, 2, 3, 4, 5])
    result = y.reindex_reduce("add", [2], ["(yshape0-1-i0)%xshape0"], ["i0==0"])
    assert_same(result, [8, 6])


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda x: x.broadcast([4]), r"cannot broadcast \[2, 3\] to \[4\]"),
        (lambda x: x.broadcast([2, 3, 4], [0]), r"new axes \[0\]"),
        (lambda x: x.broadcast([2, 3, 4], [3]), "axis 3 is out of range"),
        (lambda x: x.index(2), "axis 2 is out of range"),
        (lambda x: x.reindex([2], ["i0"]), "needs 2 indexes"),
        (lambda x: x.reindex([2], "i0"), "list of strings"),
        (lambda x: x.reindex([2], ["i0", "i1"]), "found 'i1'"),
        (lambda x: x.reindex([2], ["i0", "i0 +"]), "bad index expression"),
        (lambda x: x.reindex([2], ["i0", "@e0(i0)"]), "there are 0 extras"),
        (lambda x: x.reindex_var([[0], [0, 1]]), "one shape"),
        (lambda x: x.reindex_var([[0.5], [0.5]]), "integers"),
        (lambda x: x.reindex_reduce("mean", [2], ["i0"]), "'mean'"),
        (lambda x: x.reindex_reduce("divide", [2], ["i0"]), "'divide'"),
    ],
)
def test_mistakes_raise_at_the_call(call, text):
    with pytest.raises(RuntimeError, match=text):
        call(jt.zeros((2, 3)))
