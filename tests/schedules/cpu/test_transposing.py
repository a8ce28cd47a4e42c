"""Maps that read along one loop and write along another, and buffers that change their layout."""

import numpy as np
import pytest

import jtvm as jt
from jtvm.ir.dtypes import NUMPY
from tests.kernels import run, stored, watch


def numbered(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(0, 200, shape).astype(NUMPY[dtype])


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "uint8", "bool"])
def test_every_tail_of_a_transpose(dtype):
    for shape in [(128, 64), (129, 71), (8, 1031), (1031, 9), (3, 65, 63)]:
        data, order = numbered(*shape, dtype=dtype), (0, 2, 1) if len(shape) == 3 else (1, 0)
        with jt.flag_scope(symbolic_shapes=0):
            y = stored(data).permute(order)
            assert run(y).templates == ["transpose"]
        np.testing.assert_array_equal(y.numpy(), data.transpose(order))


@pytest.mark.parametrize("options", [{}, {"lanes": 1, "block": 256}, {"lanes": 64}], ids=str)
def test_loads_and_stores_that_cross(options):
    a, b, c = numbered(131, 67), numbered(67, 131), numbered(131, 67, dtype="int32")
    with jt.flag_scope(compile_options=options):
        x, other = stored(a), stored(b)
        results = [x * other.t() + stored(a[0]), x * stored(c), x - other.t()]
    assert "transpose" in run(*results).templates
    for result, want in zip(results, [a * b.T + a[0], a * c, a - b.T], strict=True):
        np.testing.assert_array_equal(result.numpy(), want)


def test_a_padded_operand():
    a, b = numbered(131, 67), numbered(64, 129)
    y = stored(a) + stored(b).reindex([131, 67], ["i1-2", "i0-1"])
    assert run(y).templates == ["transpose"]
    np.testing.assert_array_equal(y.numpy(), a + np.pad(b.T, [(1, 1), (2, 1)]))


@pytest.mark.parametrize(
    ("shape", "order"),
    [((3, 67, 25, 29), (0, 2, 3, 1)), ((3, 67, 25, 29), (0, 2, 1, 3)), ((50_001, 3), (1, 0))],
)
def test_a_large_result_is_read_in_logical_order(shape, order):
    data = numbered(*shape)
    y = stored(data).permute(order) + 1
    np.testing.assert_array_equal(y.numpy(), data.transpose(order) + 1)
    view = y.data
    np.testing.assert_array_equal(view, data.transpose(order) + 1)
    view[...] = 7
    assert y.min().item() == y.max().item() == 7


def test_reading_compiles_nothing_for_a_small_value_or_another_size():
    results = [(stored(numbered(rows, 401)).t() + 1).sync() for rows in (400, 523, 30)]
    results[0].numpy()
    with watch() as activity:
        for result, rows in zip(results[1:], (523, 30), strict=True):
            np.testing.assert_array_equal(result.data, numbered(rows, 401).T + 1)
    assert not activity.new_kernels
