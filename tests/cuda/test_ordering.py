"""Sorts and scans on a GPU, under each value of each knob and at sizes that fit no tile."""

import numpy as np
import pytest

import jtvm as jt
from jtvm.graph import along
from jtvm.schedules.cuda.along import SCANNING, SORTING
from jtvm.testing import find_log_with_re
from jtvm.var.handle import wrap
from jtvm.var.operands import as_node
from tests.kernels import whole_numbers
from tests.ops.checks import assert_same, check_against_torch, sample
from tests.ordering import check_argsort, check_cumsum

pytestmark = pytest.mark.usefixtures("on_gpu")


@pytest.mark.parametrize(
    ("shape", "dtype", "dim", "descending"),
    [
        ((301, 2), "bool", 1, True),
        ((70, 13), "float16", 1, False),
        ((3, 100, 5), "bfloat16", 1, True),
        ((3, 1000), "int8", 1, False),
        ((4096,), "int32", 0, True),
        ((2, 9001), "float32", 1, True),
        ((5000,), "float64", 0, False),
        ((777, 3), "uint64", 0, True),
    ],
)
def test_default_sorts(shape, dtype, dim, descending):
    assert check_argsort(shape, dtype, dim, descending).template is SORTING


@pytest.mark.parametrize(
    ("threads", "items", "length"),
    [(64, 1, 321), (128, 2, 700), (256, 4, 37), (512, 16, 4097), (1024, 8, 2049), (64, 16, 1025)],
)
def test_sorts_under_each_knob(threads, items, length):
    check_argsort((3, length), "int64" if threads > 512 else "uint32", threads=threads, items=items)


@pytest.mark.parametrize(
    ("shape", "dtype", "dim"),
    [
        ((301, 3), "bool", 1),
        ((9, 1000), "float16", 1),
        ((3, 5001), "int16", 1),
        ((3, 700, 5), "bfloat16", 1),
        ((2, 70, 130), "int64", 1),
        ((40_001,), "float32", 0),
        ((30_000, 3), "float64", 0),
    ],
)
def test_default_scans(shape, dtype, dim):
    assert check_cumsum(shape, dtype, dim).template is SCANNING


@pytest.mark.parametrize(
    ("threads", "row_threads", "items", "parts", "columns"),
    [
        (64, 1, 1, 1, 1),
        (64, 2, 16, 3, 0),
        (1024, 64, 16, 1, 0),
        (128, 16, 2, 1, 1),
        (256, 32, 4, 2, 0),
        (256, 64, 8, 1024, 1),
        (512, 128, 8, 1, 0),
        (1024, 1024, 1, 1, 0),
    ],
)
def test_scans_under_each_knob(threads, row_threads, items, parts, columns):
    knobs = {"threads": threads, "row_threads": row_threads, "items": items, "parts": parts}
    check_cumsum((5, 1100), "int32" if columns else "float32", **knobs, columns=columns)


def test_a_long_running_sum_does_not_drift():
    data = np.full(100_000, 0.1, "float32")
    with jt.flag_scope(compile_options={"row_threads": 1, "items": 4, "parts": 1}):
        totals = jt.cumsum(data).numpy()
    np.testing.assert_allclose(totals, data.cumsum(dtype="float64"), rtol=1e-6)


def test_a_scan_takes_other_combiners():
    data = sample(2, 3000)
    data[1, 2000] = np.nan
    with jt.flag_scope(compile_options={"row_threads": 64, "parts": 3}):
        highest = wrap(along.scan("maximum", as_node(data), 1))
    assert_same(highest, np.maximum.accumulate(data, 1))


def test_the_gradient_of_a_scan_runs_backward():
    check_against_torch(
        lambda x: x.cumsum() * x.cumsum(0), lambda x: x.cumsum(-1) * x.cumsum(0), sample(5, 44)
    )


def test_sorted_halves_are_gathered():
    data = whole_numbers(5, 44, dtype="float16")
    assert_same(jt.argsort(jt.array(data))[1], np.sort(data), "float16")


def test_jit_replays_the_sorted_values():
    ranked = jt.jit(lambda x: x.argsort(descending=True)[1].cumsum())
    for seed in range(6):
        data = whole_numbers(3, 21, seed=seed)
        assert_same(ranked(jt.array(data)), np.sort(data)[:, ::-1].cumsum(1))


@pytest.mark.usefixtures("nothing_pending")
def test_a_sort_takes_its_elementwise_input_and_is_logged_once():
    data = whole_numbers(3, 5000)
    with jt.log_capture_scope(log_silent=1, log_vprefix="op.cc=100") as logs:
        indices = jt.argsort(-jt.array(data))[0].numpy()
    (key,) = find_log_with_re(logs, r"Jit op key (?:not )?found: (argsort\S*)")
    assert "«OP:negative«template:cuda_sort" in key
    np.testing.assert_array_equal(indices, np.argsort(-data, kind="stable"))


def test_gradients_reach_the_input_through_the_sorted_values():
    check_against_torch(
        lambda x: x.argsort(0, descending=True)[1] * x,
        lambda x: x.sort(0, descending=True)[0] * x,
        sample(5, 44),
    )
