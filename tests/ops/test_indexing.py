"""What the table of operators cannot say: in-place forms, special values and errors."""

import numpy as np
import pytest

import jtvm as jt
from tests.ops.checks import assert_same


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("index_add", (0, [2, -1], [10, 20]), [1, 2, 33]),
        ("index_fill", (0, [2, 0], 7), [7, 2, 7]),
        ("masked_scatter", ([True, False, True], [8, 9]), [8, 2, 9]),
        ("scatter_add", (0, [1, 1], [10, 20]), [1, 32, 3]),
        ("scatter_reduce", (0, [1, 1], [10, 20], "amax"), [1, 20, 3]),
    ],
)
def test_only_the_form_with_an_underscore_changes_the_var(name, arguments, expected):
    x = jt.array([1, 2, 3])
    result = getattr(x, name)(*arguments)
    assert_same(x, [1, 2, 3])
    assert_same(result, expected, "int32")
    assert getattr(x, f"{name}_")(*arguments) is x
    assert_same(x, expected, "int32")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.index_add_(0, [3], [1]), IndexError, "index 3 is out of range"),
        (lambda x: x.index_fill_(0, [-4], 1), IndexError, "index -4 is out of range"),
        (lambda x: x.index_add_(0, [0, 1], [1, 2, 3]), ValueError, r"select shape \[2\]"),
        (lambda x: x.index_select(0, [True]), IndexError, "must be integers, not bool"),
        (lambda x: x.index_fill(0, [0], [1, 2]), ValueError, "takes one value"),
        (lambda x: x.masked_scatter(x, [8, 9]).sync(), ValueError, "more than the 2 elements"),
        (lambda x: x.scatter_reduce(0, [0], 1, "add"), ValueError, "one of sum, mean"),
        (lambda x: x.topk(-1), ValueError, "must not be negative"),
        (lambda x: x.kthvalue(4), ValueError, "k is 4"),
        (lambda x: x[:0].median(0), ValueError, "median of no elements"),
        (lambda x: x.histc(3, 2, 1), ValueError, "min <= max"),
        (lambda x: (x / 0).histc().sync(), ValueError, "range of the data is not finite"),
        (lambda x: jt.searchsorted([[1], [2]], x), ValueError, "only in their last axis"),
        (lambda x: jt.nn.one_hot(x.float32()), TypeError, "integer labels"),
        (lambda x: jt.knn([[x]], [[x]], 2), ValueError, "1 known points"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, error, message):
    x = jt.array([1, 2, 3])
    with pytest.raises(error, match=message):
        call(x)
    assert_same(x, [1, 2, 3])


@pytest.mark.parametrize("length", [6, 40])
@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_has_nan_last(length, side):
    values = np.array([np.nan, -np.inf, 0, np.inf, -0.0, 1], "float32")
    row = np.sort(np.resize(values, length))
    assert_same(jt.searchsorted(row, values, side=side), np.searchsorted(row, values, side))


def test_searching_compares_in_a_dtype_that_holds_both_sides():
    assert_same(jt.searchsorted(jt.array([3, 1, 2]), 2.5, sorter=[1, 2, 0]), [2], "int32")
    assert_same(jt.isin(jt.float64([0.1, 0.1 + 1e-12, np.nan]), [0.1, np.nan]), [1, 0, 0], "bool")


def test_unique_keeps_each_nan_and_passes_gradients_to_first_occurrences():
    x = jt.array([2, np.nan, -0.0, 2, 0, np.nan])
    values, counts = x.unique(return_counts=True)
    assert_same(values, [0, 2, np.nan, np.nan])
    assert_same(counts, [2, 2, 1, 1], "int32")
    assert_same(jt.grad(values, x), [1, 1, 1, 0, 0, 1])


def test_unique_in_place():
    x = jt.array([3, 1, 3])
    assert x.unique_() is x
    assert_same(x, [1, 3], "int32")


def test_jittors_lenient_cases():
    assert jt.array([1, 3, 2]).topk(5)[0].tolist() == [3, 2, 1]
    assert_same(jt.nn.one_hot([2, -1, 3], 3), [[0, 0, 1], [0, 0, 0], [0, 0, 0]], "int32")


def test_histc_counts_integers_and_leaves_out_nan():
    assert_same(jt.histc([0, 0, 1, 2, 2, 2], 3), [2, 1, 3], "float32")
    assert_same(jt.histc([0.5, np.nan, np.inf, 1], 2, 0, 1), [0, 2], "float32")
    assert_same(jt.histc([1e10, 1e10], 3), [0, 2, 0], "float32")


def test_histc_takes_a_range_that_overflows_float32():
    assert_same(jt.histc([-3e38, -1e38, 1e38, 1.2e38, 3e38], 4), [1, 1, 2, 1], "float32")


def test_cumprod_has_the_same_gradient_in_a_step():
    x = jt.array([[2.0, 0, -3, 0], [-1, 2, 3, -2]])
    loss = x.cumprod().sum()
    with jt.no_grad():
        assert_same(jt.grad(loss, x), [[1, -4, 0, 0], [-3, 2, 2, -6]])
