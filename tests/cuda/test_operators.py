"""Elementwise operators, gathers and random numbers on a GPU."""

import numpy as np
import pytest

import jtvm as jt
from jtvm import nn
from jtvm.backends.cuda import kernel_cache
from jtvm.graph.elementwise import PHILOX
from jtvm.graph.node import Node
from jtvm.ir.dtypes import DTYPES, NUMPY
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.tir import tvm_ffi
from jtvm.var import node_of, wrap
from tests.kernels import run, stored, whole_numbers
from tests.schedules.operators import PHILOX_VECTORS, all_pairs, assert_all_right, every_operator

pytestmark = pytest.mark.usefixtures("on_gpu")


@pytest.mark.parametrize("dtype", sorted(DTYPES))
def test_every_operator_on_special_values(dtype):
    a, b = all_pairs(dtype)
    results = every_operator(stored(a), stored(b))
    assert set(run(*results.values()).templates) == {"cuda_map"}
    assert_all_right({name: result.numpy() for name, result in results.items()}, a, b)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rounded_functions_give_the_bits_of_the_cpu(dtype):
    def results():
        x, y = (stored(np.random.default_rng(n).normal(0, 4, 999).astype(dtype)) for n in (0, 1))
        values = [x.exp(), x.abs().log(), x.tanh(), x.sigmoid(), x.erf(), x * y - y * 3, x / y]
        return jt.fetch_sync(values)

    with jt.flag_scope(use_cuda=0):
        expected = results()
    np.testing.assert_array_equal(results(), expected)


def test_an_integer_wraps_before_it_is_compared_or_widened():
    x = jt.array(np.array([2_000_000_000, 2**31 - 1, 7], "int32"))
    assert (x + x).int64().tolist() == [-294967296, -2, 14]
    assert (x + 1 > x).tolist() == [True, False, True]


def test_philox_gives_the_published_values():
    counter, key, expected = (stored(column.copy()) for column in PHILOX_VECTORS.T)
    bits = wrap(Node(PHILOX, (node_of(counter), node_of(key)), (3,), "uint64"))
    np.testing.assert_array_equal(bits.numpy(), expected.numpy())


def test_random_numbers_equal_those_of_the_cpu():
    def draws():
        jt.set_seed(3)
        values = [jt.rand(1001), jt.randn(33, 7), jt.randint(0, 1000, (99,))]
        values += [jt.rand(50, dtype="float16"), nn.dropout(jt.ones(257), 0.3, is_train=True)]
        return jt.fetch_sync(values), jt.randn(99, dtype="float64").numpy()

    with jt.flag_scope(use_cuda=0):
        expected, expected_doubles = draws()
    values, doubles = draws()
    for got, want in zip(values, expected, strict=True):
        np.testing.assert_array_equal(got, want)
    # Their cosine is each device's own library's.
    np.testing.assert_allclose(doubles, expected_doubles, rtol=0, atol=1e-14)


def test_one_kernel_serves_every_length():
    def new_kernels(length):
        x = whole_numbers(length)
        y = jt.array(x) * 3 + 1
        activity = run(y)
        np.testing.assert_array_equal(y.numpy(), x * 3 + 1)
        return activity.new_kernels

    new_kernels(5)
    assert not any(map(new_kernels, [1, 2, 3, 4, 7, 1023, 1024, 1025, 1027, 4099]))


VIEWS = {
    "a bias": lambda x: x + x[0, 0],
    "a channel's scale": lambda x: x * x[0, :, :1],
    "a slice that is not aligned": lambda x: x[:, :, 1:] + 1,
    "steps, backwards": lambda x: x[::-1, ::2, ::-3] * 2,
    "picked rows": lambda x: x[[2, 0, -1]] - 1,
    "picked columns": lambda x: x[:, :, [3, 3, 0]] - 1,
}


@pytest.mark.parametrize(
    ("shape", "dtype", "lanes", "threads"),
    [((3, 5, 24), "float32", 4, 64), ((3, 5, 7), "int8", 8, 1024), ((3, 4, 18), "float64", 2, 128)],
)
def test_views_under_the_knobs(shape, dtype, lanes, threads):
    data = whole_numbers(*shape, dtype=dtype)
    x = stored(data)
    for name, view in VIEWS.items():
        with jt.flag_scope(compile_options={"lanes": lanes, "threads": threads}):
            np.testing.assert_array_equal(view(x).numpy(), view(data), err_msg=name)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool"])
def test_padding_joining_and_assigning(dtype):
    data = whole_numbers(6, 16).astype(NUMPY[dtype])
    x, expected = stored(data), data.copy()
    with jt.flag_scope(compile_options={"lanes": 4}):
        padded = x.reindex([8, 24], ["i0-1", "i1-4"])
        joined = jt.concat([x, x[:, :3], x], 1)
        assigned = x.setitem((slice(1, 4), slice(4, 12)), x[:3, :8])
    expected[1:4, 4:12] = data[:3, :8]
    np.testing.assert_array_equal(padded.numpy(), np.pad(data, [(1, 1), (4, 4)]))
    np.testing.assert_array_equal(joined.numpy(), np.concatenate([data, data[:, :3], data], 1))
    np.testing.assert_array_equal(assigned.numpy(), expected)


def test_an_index_out_of_range_is_an_error_and_no_fault():
    x = jt.array(whole_numbers(4, 8))
    with pytest.raises(IndexError, match="index 1000000"):
        x[jt.array([0, 1_000_000]) + 0].sync()
    assert x[jt.array([-1]) + 0].tolist() == whole_numbers(4, 8)[-1:].tolist()


def test_empty_tensors():
    x = jt.array(np.zeros((0, 3), "float32"))
    assert (x + 1).numpy().shape == (0, 3)
    assert x.sum(0).tolist() == [0, 0, 0]


def test_tvm_only_writes_the_source_even_where_it_finds_a_driver():
    (schedule,) = run(jt.array([1.0, 2.0]) + 1).schedules
    name, attempts = "ffi.Module.create.cuda", []
    present = tvm_ffi.get_global_func(name, allow_missing=True)
    tvm_ffi.register_global_func(name, lambda *arguments: attempts.append(name), override=True)
    try:
        assert kernel_cache.build(schedule, CudaTarget("any", 80, 108)).code
    finally:
        tvm_ffi.remove_global_func(name)
        if present:
            tvm_ffi.register_global_func(name, present)
    assert not attempts
