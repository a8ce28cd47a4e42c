import numpy as np
import pytest
import torch

import jtvm as jt
from tests.ops.checks import assert_close, assert_same, check_against_torch, sample

IN_TORCH = {
    "sum": torch.sum,
    "mean": torch.mean,
    "max": torch.amax,
    "min": torch.amin,
    "var": lambda x, dims, keepdim: x.var(dims, keepdim=keepdim, correction=0),
    "std": lambda x, dims, keepdim: x.std(dims, keepdim=keepdim),
}


@pytest.mark.parametrize("name", IN_TORCH)
@pytest.mark.parametrize(("dims", "keep"), [([0, 1, 2], False), ([-1], False), ([2, 0], True)])
def test_reduction_and_gradient(name, dims, keep):
    check_against_torch(
        lambda x: getattr(x, name)(dims, keepdims=keep),
        lambda x: IN_TORCH[name](x, dims, keepdim=keep),
        sample(3, 5, 7),
    )


def test_product_has_two_derivatives_at_zeros():
    data = np.array([[2, 3, 4], [2, 0, 4], [0, 3, 0]], "float32")
    check_against_torch(lambda x: x.prod(1), lambda x: x.prod(1), data, order=2)


def test_spellings_of_the_axes():
    x = jt.ones((2, 3, 4))
    for result in (x.sum(1), x.sum([1]), x.sum(dim=-2), x.sum(dims=(1,)), jt.sum(x, axis=1)):
        assert result.shape == [2, 4]
    for result in (x.sum(0, 1), x.sum(0, keepdims=True), x.sum(dim=[0], keepdim=True)):
        assert result.shape == [1, 3, 4]
    assert x.sum([]).shape == x.sum().shape == [1]
    assert x.sum(keepdims=True).shape == [1, 1, 1]


@pytest.mark.parametrize(
    ("name", "dtype", "expected", "result_dtype"),
    [
        ("sum", "bool", 2, "int32"),
        ("sum", "int8", 200, "int32"),
        ("sum", "uint8", 200, "int32"),
        ("sum", "float16", 200, "float16"),
        ("mean", "bool", 2 / 3, "float32"),
        ("mean", "int32", 200 / 3, "float32"),
        ("mean", "int64", 200 / 3, "float64"),
        ("max", "bool", True, "bool"),
        ("min", "uint8", 0, "uint8"),
        ("any", "float32", True, "bool"),
        ("all", "int32", False, "bool"),
        ("reduce_bitwise_or", "int32", 100, "int32"),
        ("reduce_logical_xor", "int32", False, "bool"),
    ],
)
def test_dtypes(name, dtype, expected, result_dtype):
    result = getattr(jt, name)(jt.array([100, 100, 0], dtype))
    assert result.dtype == result_dtype
    assert_close(result, expected)


def test_half_precision_statistics_do_not_overflow():
    x = jt.float16(np.tile([60000, 59904], 50))
    assert_same(x.mean(), [59968], "float16")
    assert_same(x.var(), [48**2], "float16")


def test_a_long_float32_reduction_does_not_drift():
    x = jt.array(np.full((5, 700, 900), 0.1, "float32"))
    assert x.mean().item() == pytest.approx(0.1, rel=1e-5)
    assert x.sum().item() == pytest.approx(315000, rel=1e-5)


def test_variance_of_data_far_from_zero():
    x = jt.array([9000.0, 9001.0, 9002.0, 9003.0])
    assert_close(x.var(), 1.25)
    assert_close(x.var(unbiased=True), 5 / 3)


def test_deviation_of_a_constant_is_zero_and_flat():
    x = jt.array([2.0, 2.0, 2.0])
    assert_same(x.std(), [0])
    assert_same(jt.grad(x.std(), x), [0, 0, 0])


def test_tied_maxima_share_the_gradient():
    x = jt.array([1.0, 3.0, 3.0])
    assert_same(jt.grad(x.max(), x), [0, 0.5, 0.5])


def test_reductions_of_nothing():
    x = jt.zeros((0, 3))
    assert_same(x.sum(0), [0, 0, 0])
    assert_same(x.prod(), [1])
    assert_same(x.mean(), [np.nan])
    assert_same(x.max(1), np.zeros(0))
    assert_same(jt.array([-np.inf, -np.inf]).max(), [-np.inf])
    for reduction in (x.max, x.argmin):
        with pytest.raises(ValueError, match=r"no elements.*\[0, 3\]"):
            reduction(0)


@pytest.mark.parametrize("name", ["argmax", "argmin"])
@pytest.mark.parametrize(("dim", "keep"), [(0, False), (-1, True), (None, False)])
def test_index_of_the_first_extreme(name, dim, keep):
    data = sample(5, 3, 7).astype("int32")
    indices, values = getattr(jt, name)(data, dim, keepdim=keep)
    assert_same(indices, getattr(np, name)(data, dim, keepdims=keep), "int32")
    assert_same(values, getattr(np, name[3:])(data, dim, keepdims=keep))


def test_max_and_argmax_see_nan():
    x = jt.array(np.array([[np.nan, 1, 2], [3, np.nan, 9], [4, 8, 8]], "float32"))
    index, value = jt.argmax(x, 1)
    assert_same(index, [0, 1, 1])
    assert_same(value, [np.nan, np.nan, 8])
    assert_same(x.max(1), [np.nan, np.nan, 8])


def test_reduce_by_name():
    x = jt.array([[1, 5], [3, 2]])
    assert_same(jt.reduce(x, "maximum", [0]), [3, 5])
    assert_same(x.reduce("mean", dims=[1]), [3, 2.5])
    with pytest.raises(ValueError, match="cannot reduce with 'subtract'"):
        x.reduce("subtract")


def test_mistakes_raise_at_the_call():
    x = jt.zeros((2, 3))
    with pytest.raises(ValueError, match=r"sum: axis 2 is out of range for shape \[2, 3\]"):
        x.sum(2)
    with pytest.raises(ValueError, match=r"\[1, -1\] names an axis .* twice"):
        x.mean([1, -1])
    with pytest.raises(ValueError, match="give the axes once"):
        x.sum(0, dims=[1])
    with pytest.raises(TypeError, match=r"not 0\.5"):
        x.max(0.5)


def test_var_takes_its_arguments_in_jittors_order():
    x = jt.array([[1.0, 2.0, 3.0]])
    assert_close(x.var(1, None, True), [1.0])
    assert_close(jt.var(x, None, [1], False, True), [[2 / 3]])


@pytest.mark.parametrize("p", [1, 2])
def test_norm_works_on_the_last_axis(p):
    check_against_torch(lambda x: x.norm(p), lambda x: x.norm(p, -1), sample(3, 5), order=2)
    assert jt.norm(jt.ones(3, 5), p, 0, True).shape == [1, 5]
    zeros = jt.zeros(3)
    assert_same(jt.grad(zeros.norm(p), zeros), [0, 0, 0])
    with pytest.raises(ValueError, match="not -1"):
        zeros.norm(-1)
