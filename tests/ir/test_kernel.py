"""A Kernel is a value: it survives JSON, and equals only what computes the same."""

import dataclasses
import json
import math

import pytest

import jtvm as jt
from jtvm import nn
from jtvm.ir import expr
from jtvm.ir.kernel import Apply, Fold, Kernel, Literal, Load, Operand, Store
from jtvm.ir.layout import Layout, offset_of
from tests.kernels import run, stored, whole_numbers


def through_json(kernel):
    return Kernel.from_json(json.loads(json.dumps(kernel.to_json())))


def centring(fill=1.0, combine="add", extent=5):
    """`x[row, column] * fill - fold(x[row, :])`."""
    offset = expr.flatten(expr.axes_of((3, extent)), (3, extent))
    values = (
        Load("float32", 0, offset),
        Fold("float32", combine, 0),
        Literal("float32", fill),
        Apply("float32", "multiply", (0, 2)),
        Apply("float32", "subtract", (3, 1)),
    )
    by_columns = Layout.of([(3, 1), (extent, 3)])
    operands = Operand("float32", 3 * extent), Operand("float32", 3 * extent, by_columns)
    store = Store(1, 4, offset_of(by_columns, (3, extent)))
    return Kernel((expr.const(3), expr.const(extent)), (1,), operands, values, (store,))


def test_the_compilers_kernels_survive_json():
    x, w = stored(whole_numbers(2, 8, 6, 6)), stored(whole_numbers(9, 8, 3, 3))
    rows = stored(whole_numbers(4, dtype="int32")) + 4
    y = nn.conv2d(x, w, padding=1).reshape(9, -1)
    picked = nn.softmax(y[rows, 1:], 1) * 0.3 + jt.index((4, 71), 1)
    kernels = [s.kernel for s in run(picked.reindex_reduce("add", [5], ["(i0*i1)%5"])).schedules]
    assert any(kernel.contraction for kernel in kernels)
    assert any(kernel.is_scatter for kernel in kernels)
    for kernel in kernels:
        again = through_json(kernel)
        assert (again, hash(again), repr(again)) == (kernel, hash(kernel), repr(kernel))


@pytest.mark.parametrize("fill", [-0.0, math.inf, -math.inf, math.nan, 5e-324, 2**64 - 1, True])
def test_literals_and_layouts_survive_json(fill):
    assert repr(through_json(centring(fill))) == repr(centring(fill))


def test_kernels_that_differ_are_different_keys():
    kernels = [centring(), centring(2.0), centring(combine="maximum"), centring(extent=6)]
    assert len({*kernels, centring()}) == len(kernels)
    assert len({json.dumps(kernel.to_json()) for kernel in kernels}) == len(kernels)


def test_a_kernel_is_immutable():
    with pytest.raises(dataclasses.FrozenInstanceError):
        centring().reduced = ()


def test_a_fold_ends_a_pass_and_forgets_the_reduced_loops():
    kernel = centring()
    assert (kernel.kept, kernel.folds) == ((0,), (1,))
    assert kernel.value_passes == (0, 1, 0, 0, 1)
    assert kernel.value_axes == ({0, 1}, {0}, set(), {0, 1}, {0, 1})
