import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm.errors import ArgumentError, DTypeError, GradientError, ShapeError
from jtvm.graph import along
from jtvm.ir.dtypes import DTYPES
from jtvm.reference.evaluator import evaluate
from jtvm.testing import find_log_with_re
from jtvm.var.handle import wrap
from jtvm.var.operands import as_node
from tests.kernels import run, stored, whole_numbers
from tests.ops.checks import assert_same, check_against_torch, sample
from tests.ordering import OrderingProgram, awkward, check_argsort, check_cumsum, stable_order


@pytest.mark.parametrize("dtype", sorted(DTYPES))
def test_every_dtype_sorts_stably(dtype):
    descending = len(dtype) % 2 == 0
    check_argsort((3, 300), dtype, descending=descending)
    check_argsort((3, 21), dtype, descending=not descending)


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_any_axis_gives_indices_and_the_very_values(dim):
    data = awkward((5, 18, 7), "float32")
    indices, values = stored(data).argsort(dim)
    want = np.argsort(data, dim, kind="stable")
    assert_same(indices, want, "int32")
    picked = np.take_along_axis(data, want, dim)
    np.testing.assert_array_equal(values.numpy().view("uint32"), picked.view("uint32"))
    check_cumsum((5, 18, 7), dim=dim)


def test_nan_is_the_largest_and_the_zeros_are_equal():
    x = jt.array([0.0, np.nan, -0.0, np.inf, -np.nan, 0.0, -1.0])
    assert jt.argsort(x)[0].tolist() == [6, 0, 2, 5, 3, 1, 4]
    assert jt.argsort(x, descending=True)[0].tolist() == [1, 4, 3, 0, 2, 5, 6]


@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 3), (1,), (4, 1)])
def test_empty_and_single_rows(shape):
    data = sample(*shape)
    indices, values = jt.argsort(data)
    assert_same(indices, np.argsort(data), "int32")
    assert_same(values, np.sort(data), "float32")
    assert_same(jt.cumsum(data), np.cumsum(data, -1), "float32")


@pytest.mark.parametrize("dtype", ["int64", "uint8"])
def test_the_indices_have_the_dtype_asked_for(dtype):
    data = sample(256)
    indices, values = jt.argsort(data, dtype=dtype)
    assert_same(indices, np.argsort(data), dtype)
    assert_same(values, np.sort(data))


def test_bad_arguments_are_named():
    x = jt.zeros((2, 200))
    with pytest.raises(ShapeError, match=r"argsort: axis 2 is out of range for shape \[2, 200\]"):
        x.argsort(2)
    with pytest.raises(ShapeError, match="cumsum: axis -3"):
        x.cumsum(-3)
    with pytest.raises(DTypeError, match="cumsum: an axis must be an integer"):
        x.cumsum([0, 1])
    with pytest.raises(DTypeError, match="int8 cannot hold the indices of an axis of size 200"):
        x.argsort(dtype="int8")
    with pytest.raises(DTypeError, match="cannot be float32"):
        x.argsort(dtype="float32")
    with pytest.raises(ArgumentError, match="descending is True or False, not 'no'"):
        x.argsort(descending="no")


@pytest.mark.parametrize("dtype", sorted(DTYPES))
def test_a_running_sum_has_the_dtype_of_a_sum(dtype):
    check_cumsum((2, 300), dtype)
    x = jt.ones((2, 3), dtype)
    assert x.cumsum().dtype == x.sum().dtype


def test_a_long_running_sum_does_not_drift():
    data = np.full(3_150_000, 0.1, "float32")
    np.testing.assert_allclose(jt.cumsum(data).numpy(), data.cumsum(dtype="float64"), rtol=1e-6)
    assert jt.ones((4096,), "bfloat16").cumsum()[-1].float32().item() == 4096


def test_gradients_of_three_orders():
    check_against_torch(
        lambda x: (x * x).cumsum(0) * x.cumsum(),
        lambda x: (x * x).cumsum(0) * x.cumsum(-1),
        sample(5, 9),
        order=3,
    )
    check_against_torch(
        lambda x: x.argsort(0, descending=True)[1] * x,
        lambda x: x.sort(0, descending=True)[0] * x,
        sample(5, 9),
        order=2,
    )


@pytest.mark.parametrize("combine", ["multiply", "maximum"])
def test_a_scan_takes_other_combiners(combine):
    data = sample(3, 40, low=0.5, high=1.5)
    x = jt.array(data)
    with jt.flag_scope(compile_options={"parts": 4}):
        y = wrap(along.scan(combine, as_node(x), 1))
    np.testing.assert_allclose(y.numpy(), getattr(np, combine).accumulate(data, 1), rtol=1e-5)
    with pytest.raises(GradientError, match=f"scan.{combine} has no gradient"):
        jt.grad(y.sum(), x)


def test_the_reference_agrees_with_torch():
    data = awkward((6, 11), "float32")
    for descending in (False, True):
        (got,) = evaluate([as_node(jt.argsort(data, 0, descending)[0])])
        np.testing.assert_array_equal(got, stable_order(data, 0, descending))
    numbers = whole_numbers(6, 11)
    (got,) = evaluate([along.scan("add", as_node(numbers), 1, is_reversed=True)])
    np.testing.assert_array_equal(got, torch.tensor(numbers).flip(1).cumsum(1).flip(1))


@pytest.mark.cpu_only
def test_views_and_elementwise_inputs_run_inside_the_kernel():
    data = whole_numbers(4, 6, 10)
    x = jt.array(data)
    rows = (x.permute(2, 0, 1) * 3 - x[0, 0, 0]).reshape(5, 48)[:, ::-1]
    want = (data.transpose(2, 0, 1) * 3 - data[0, 0, 0]).reshape(5, 48)[:, ::-1]
    totals, indices = rows.cumsum(), rows.argsort()[0]
    assert (run(totals).templates, run(indices).templates) == (["scan"], ["sort"])
    assert_same(totals, want.cumsum(1))
    assert_same(indices, want.argsort(kind="stable"))


@pytest.mark.parametrize(
    "flags",
    [{}, {"enable_tuner": 0}, {"exclude_pass": "*"}, {"compile_options": {"split0": 2}}],
    ids=str,
)
def test_neighbours_of_other_layouts_under_any_flags(flags):
    data = whole_numbers(4, 6, 10)
    with jt.flag_scope(**flags):
        moved = (jt.array(data).permute(1, 2, 0) + 1).sync()
        y = moved.cumsum(1) * moved + moved.argsort(0)[1].sum(1, keepdims=True)
        y.sync()
    want = data.transpose(1, 2, 0) + 1
    assert_same(y, want.cumsum(1) * want + np.sort(want, 0).sum(1, keepdims=True))


def test_a_step_does_not_scan_a_parameter_in_place():
    data = whole_numbers(4096)
    p = jt.array(data)
    with jt.step_scope(), jt.flag_scope(compile_options={"parts": 4}):
        updates = [(p, p[::-1].cumsum())]
    jt.sync_step(updates, [])
    assert_same(p, data[::-1].cumsum())


def test_jit_replays_both():
    ranked = jt.jit(lambda x: x.argsort(descending=True)[1].cumsum())
    for seed in range(4):
        data = whole_numbers(3, 21, seed=seed)
        assert_same(ranked(jt.array(data)), np.sort(data)[:, ::-1].cumsum(1))


@pytest.mark.usefixtures("nothing_pending")
@pytest.mark.cpu_only
def test_a_sort_is_logged_once_for_each_execution():
    with jt.log_capture_scope(log_silent=1, log_vprefix="op.cc=100") as logs:
        for _ in range(2):
            indices, values = jt.argsort(jt.random((3, 21)), descending=True)
            values.sync()
            indices.sync()
    keys = find_log_with_re(logs, r"Jit op key (?:not )?found: (argsort\S*)")
    assert len(keys) == 2
    assert keys[0].startswith("argsort«Tx:float32«Ty:int32«descending:1")
    assert "«template:sort" in keys[0]


def test_explain_names_both():
    text = jt.explain(jt.array(sample(3, 21)).cumsum().argsort()[0])
    assert "takes 2 kernels" in text
    assert "computes  scan.add" in text
    assert "computes  argsort" in text


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_match_the_reference(seed):
    OrderingProgram(seed).check()


@pytest.mark.parametrize(
    ("dtype", "largest"), [("float32", True), ("float32", False), ("uint64", False), ("int8", True)]
)
def test_topk_of_long_rows_is_the_start_of_the_stable_sort(dtype, largest):
    data = awkward((4, 9001), dtype)
    # Rows in which the last value of the order wins, and one whose winners are in its last group.
    data[:3] = np.sort(data)[0, 0] if largest else np.sort(data)[0, -1]
    if dtype == "float32":
        data[0] = -np.inf if largest else np.nan
        data[0, 77] = np.inf
    data[1, -2:] = 1
    values, indices = stored(data).topk(3, largest=largest)
    want = stable_order(data, 1, largest)[:, :3]
    assert_same(indices, want, "int32")
    assert_same(values, np.take_along_axis(data, want, 1))


@pytest.mark.parametrize(("low", "dtype"), [(-128, "int8"), (2**64 - 256, "uint64")])
def test_unique_counts_integers_of_a_narrow_range(low, dtype):
    data = np.random.default_rng(0).choice([0, 7, 130, 255], 5000).astype(dtype)
    data += np.array(low, dtype)
    expected = np.unique(data, return_inverse=True, return_counts=True)
    for got, want in zip(stored(data).unique(True, True), expected, strict=True):
        assert_same(got, want)
