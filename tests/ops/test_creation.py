import ml_dtypes
import numpy as np
import pytest

import jtvm as jt
from tests.ops.checks import assert_close, assert_same

DTYPES = ["bool", "int8", "int16", "int32", "int64", "uint8"]
DTYPES += ["float16", "bfloat16", "float32", "float64"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_is_created_cast_and_read(dtype):
    expected = np.array([0, 1, 100], ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    assert_same(jt.array([0, 1, 100], dtype), expected, dtype)
    assert_same(getattr(jt, dtype)(jt.array([0.0, 1.0, 100.0])), expected, dtype)
    assert getattr(jt.array(100.0), dtype)().item() == expected[2]
    assert_same(jt.ones((0, 2), dtype), np.ones((0, 2)), dtype)


@pytest.mark.parametrize(
    ("given", "narrowed"),
    [("float64", "float32"), ("int64", "int32"), ("uint64", "int32"), (">f4", "float32")],
)
def test_array_narrows_64_bits(given, narrowed):
    data = np.array([1, 2], given)
    assert_same(jt.array(data), data, narrowed)
    assert_same(jt.Var(data), data, narrowed)
    assert jt.array64(data).dtype == data.dtype
    with jt.flag_scope(auto_convert_64_to_32=0):
        assert jt.array(data).dtype == data.dtype


def test_wide_values_are_exact_or_refused():
    assert jt.int64(np.array([2**40 + 5])).item() == 2**40 + 5
    assert jt.float64([0.1]).item() == 0.1
    with pytest.raises(OverflowError, match='dtype="int64"'):
        jt.array([2**40 + 5])
    with pytest.raises(OverflowError, match="300 does not fit int8"):
        jt.int8([300])
    with pytest.raises(OverflowError, match="64 bits"):
        jt.array([2**70])


def test_array_copies():
    data = np.ones(3, "float32")
    x = jt.array(data)
    data[0] = 5
    twin = jt.array(x).sync()
    x.data[1] = 7
    assert_same(x, [1, 7, 1])
    assert_same(twin, [1, 1, 1])


def test_a_strided_array_is_read_in_logical_order():
    base = np.arange(24, dtype="float32").reshape(2, 3, 4)
    x = jt.array(base.transpose(2, 0, 1)[::-2, :, 1:])
    assert_same(x, [[[7, 11], [19, 23]], [[5, 9], [17, 21]]])


def test_there_is_no_rank_zero():
    for x in (jt.array(1.0), jt.zeros([]), jt.ones(3).sum(), jt.ones(3)[0]):
        assert x.shape == [1]
        assert x.numpy().shape == (1,)


def test_spellings_of_shape_and_dtype():
    for x in (
        jt.zeros((2, 3), "int8"),
        jt.zeros([2, 3], np.int8),
        jt.zeros(2, 3, dtype=jt.int8),
        jt.zeros(2, np.int64(3), jt.int8),
        jt.zeros(jt.ones(2, 3).shape, dtype=np.dtype("int8")),
        jt.zeros_like(jt.ones(2, 3), "int8"),
    ):
        assert_same(x, np.zeros((2, 3)), "int8")
    assert jt.empty(2, 3).peek() == "float32[2,3,]"


def test_full():
    assert_same(jt.full((2,), 3), [3, 3], "float32")
    assert_same(jt.full_like(jt.array([1, 2]), 2.7), [2, 2], "int32")
    assert_same(jt.ones_like(jt.array([False, False])), [True, True], "bool")
    assert_same(jt.full((2,), np.nan), [np.nan, np.nan])
    value = jt.array(2.0)
    assert_same(jt.grad(jt.full((3,), value), value), [3])


@pytest.mark.parametrize("bounds", [(5,), (2, 9), (9, 2, -3), (3, 3), (5, 1), (0, 1, 0.3), (2.0,)])
def test_arange(bounds):
    expected = np.arange(*bounds)
    result = jt.arange(*bounds)
    assert result.dtype == ("float32" if expected.dtype.kind == "f" else "int32")
    assert_close(result, expected)


def test_casts_truncate_and_pass_gradients():
    x = jt.array([-1.7, 1.7])
    assert_same(x.long(), [-1, 1], "int32")
    assert_same(jt.grad(x.double() * 3, x), [3, 3], "float32")
    same = x.float32()
    assert same is not x
    same.stop_grad()
    assert x.requires_grad


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: jt.zeros(2, -3), ValueError, r"\[2, -3\] has a negative size"),
        (lambda: jt.zeros([1] * 11), ValueError, "more than 10 axes"),
        (lambda: jt.zeros(2**40, 2**40), ValueError, "too many elements"),
        (lambda: jt.zeros(2.5), TypeError, "must be integers, not 2.5"),
        (lambda: jt.zeros(2, "float31"), TypeError, "'float31' is not a dtype"),
        (lambda: jt.array([[1], [1, 2]]), ValueError, "uneven"),
        (lambda: jt.array([1j]), TypeError, "complex128"),
        (lambda: jt.Var("text"), TypeError, "cannot make a Var of a str"),
        (lambda: jt.full(2, np.nan, "int32"), ValueError, "nan cannot be converted to int32"),
        (lambda: jt.full(2, [1, 2, 3]), ValueError, r"\[3\] and \[2\]"),
        (lambda: jt.arange(0, 5, 0), ValueError, "step"),
        (lambda: jt.arange(2**31, 2**31 + 2), OverflowError, "int32"),
    ],
)
def test_mistakes_raise_at_the_call(call, error, text):
    with pytest.raises(error, match=text) as caught:
        call()
    assert isinstance(caught.value, RuntimeError)
