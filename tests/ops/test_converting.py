"""Vars from other arrays and Vars, and the facts about them."""

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm.errors import DTypeError
from tests.ops.checks import assert_same

GRID = np.arange(6, dtype="float32").reshape(2, 3)


@pytest.mark.cpu_only
def test_without_a_copy_an_aligned_array_is_shared_and_never_written():
    memory = jt.array(GRID).data
    x = jt.array(memory, copy=False)
    memory[0, 0] = 9
    assert x.numpy()[0, 0] == 9
    x.update(x + 1).sync()
    assert memory[0, 0] == 9


@pytest.mark.parametrize(
    "data", [GRID.T, GRID[:, 1:], GRID.astype("float64"), GRID.astype(">f4"), GRID[:0], [1.5], 2.5]
)
def test_what_cannot_be_shared_is_copied(data):
    assert_same(jt.array(data, copy=False), data, "float32")


def test_without_a_copy_a_var_is_itself_unless_it_has_to_change():
    x = jt.array(GRID)
    assert jt.array(x, "float32", copy=False) is x
    assert jt.ascontiguousarray(x) is x
    assert jt.array(x) is not x
    assert_same(jt.ascontiguousarray(x, "int32"), GRID, "int32")


def test_every_var_is_contiguous():
    for x in (jt.array(GRID).t(), jt.array(GRID).t().contiguous(), jt.ascontiguousarray(GRID.T)):
        assert x.is_contiguous()
        assert x.data.flags.c_contiguous
        assert_same(x.view(-1), GRID.T.ravel())
    assert not jt.is_contiguous(GRID.T)


@pytest.mark.parametrize(
    ("theirs", "ours"), [("float64", "float32"), ("bfloat16", "bfloat16"), ("bool", "bool")]
)
def test_from_torch_copies(theirs, ours):
    tensor = torch.eye(2, 3, requires_grad=True).to(getattr(torch, theirs)).t()
    x = jt.from_torch(tensor)
    tensor.detach().zero_()
    assert_same(x, np.eye(3, 2), ours)


def test_new_vars_take_the_dtype():
    x = jt.int8([1])
    assert_same(x.new_zeros(2, 3), np.zeros((2, 3)), "int8")
    assert_same(jt.new_ones(x, size=[2]), [1, 1], "int8")
    assert_same(x.new_full([2], 0.5, dtype="float32"), [0.5, 0.5], "float32")
    assert_same(x.new_full([2], fill_value=3), [3, 3], "int8")
    assert_same(x.new([4, 5]), [4, 5], "int8")
    made = [x.new_empty((2, 3)), x.new(2, 3), x.new(jt.array(GRID).shape), x.new(4), x.new()]
    assert [y.peek() for y in made] == [*["int8[2,3,]"] * 3, "int8[4,]", "int8[0,]"]


def test_shape_and_dtype_of_another():
    x = jt.array(GRID)
    assert_same(jt.view_as(GRID.ravel(), x), GRID)
    assert_same(jt.array(GRID[0]).expand_as(x), GRID[[0, 0]])
    assert_same(x.type_as(jt.int8([1])), GRID, "int8")
    assert_same(jt.to(x, "int8"), GRID, "int8")


def test_swap_exchanges_values_and_histories():
    source = jt.array([1.0, 2.0])
    a, b = source * 3, jt.array(GRID)
    assert a.swap(b) is a
    assert_same(a, GRID)
    assert_same(jt.grad(b, source), [3, 3])
    jt.graph_check()


def test_swap_under_jit():
    a, b = jt.array([1.0, 2.0]), jt.array([10.0, 20.0])

    @jt.jit
    def step():
        return a.swap(b) + 1

    assert [step().tolist()[0] for _ in range(7)] == [11, 2, 11, 2, 11, 2, 11]


def test_facts(capsys):
    x = jt.array(GRID).stop_grad()
    assert (jt.size(x), jt.size(x, -1), jt.tolist(x)) == ([2, 3], 3, GRID.tolist())
    assert x.attrs() == {
        "is_stop_fuse": False,
        "is_stop_grad": True,
        "shape": [2, 3],
        "dtype": "float32",
    }
    assert jt.all_equal(x, GRID) is True
    assert jt.all_equal(x, 0) is False
    assert_same(x.slice_var((1, slice(2))), [3, 4])
    jt.peek({"a": [x, "text", 1]})
    assert capsys.readouterr().out == "{a:[float32[2,3,], text, int, ], }\n"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_the_limits_of_floats(dtype):
    ours, theirs = jt.finfo(getattr(jt, dtype)), torch.finfo(getattr(torch, dtype))
    for name in ("min", "max", "eps", "tiny", "bits"):
        assert float(getattr(ours, name)) == getattr(theirs, name)
    assert jt.full([1], ours.min, dtype).item() == theirs.min


def test_the_limits_of_integers():
    assert (jt.iinfo(jt.int8).min, jt.iinfo("int").max) == (-128, 2**31 - 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda: jt.finfo("int8"),
        lambda: jt.iinfo("float32"),
        lambda: jt.from_torch(GRID),
        lambda: jt.ones(1).swap(GRID),
    ],
)
def test_the_wrong_type_is_an_error(call):
    with pytest.raises(DTypeError, match="takes a"):
        call()
