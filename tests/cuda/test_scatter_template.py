import functools

import numpy as np
import pytest

import jtvm as jt
from jtvm.errors import ArgumentError
from jtvm.ir.dtypes import NUMPY, identity_of
from jtvm.schedules.cuda.scatter_template import BY_ATOMICS, IN_TURN, SORTED
from jtvm.testing import find_log_with_re
from jtvm.tuner import atomic_log
from jtvm.tuner.uses import MetKernels
from tests.cuda import templates
from tests.cuda.templates import small_numbers
from tests.kernels import stored

pytestmark = pytest.mark.usefixtures("on_gpu")
computed = functools.partial(templates.computed, "cuda_scatter")


def indices(shape, stop, start=0):
    return np.random.default_rng(1).integers(start, stop, shape).astype("int32")


def combined(op, rows, index, values):
    """Rows outside the target are dropped."""
    shape, dtype = (rows, *values.shape[1:]), values.dtype
    target = np.full(shape, identity_of(op, dtype.name), dtype)
    inside = (index >= 0) & (index < rows)
    with np.errstate(invalid="ignore"):
        getattr(np, op).at(target, index[inside], values[inside])
    return target


def into_rows(op, rows, index, values, conditions=()):
    """The first axis of `values` is looked up, the second kept, and any other summed."""
    shape = [rows, values.shape[1]]
    return stored(values).reindex_reduce(op, shape, ["@e0(i0)", "i1"], conditions, [stored(index)])


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        *(("add", dtype) for dtype in ("float32", "float64", "int64", "int8", "uint16")),
        *(("maximum", dtype) for dtype in ("int32", "uint64", "int16")),
        ("minimum", "int64"),
        ("multiply", "int32"),
        ("multiply", "float64"),
        ("bitwise_and", "int64"),
        ("bitwise_or", "uint32"),
        ("bitwise_xor", "uint8"),
        ("logical_xor", "bool"),
        ("logical_and", "bool"),
    ],
)
def test_every_kind_of_atomic(op, dtype):
    index, values = indices(45, 13, -2), small_numbers((45, 7), dtype)
    result, config = computed(lambda: into_rows(op, 11, index, values))
    assert config["collisions"] == BY_ATOMICS
    np.testing.assert_array_equal(result, combined(op, 11, index, values))


@pytest.mark.parametrize(("op", "dtype"), [("maximum", "float32"), ("minimum", "float64")])
def test_a_nan_wins(op, dtype):
    index, values = indices(60, 9), small_numbers((60, 5), dtype)
    values[3, :2], values[20, 1:3], values[59, 4] = np.nan, -np.nan, np.nan
    result, _ = computed(lambda: into_rows(op, 9, index, values))
    np.testing.assert_array_equal(result, combined(op, 9, index, values))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_are_summed_in_more_bits(dtype):
    index, values = np.arange(5120, dtype="int32") // 4096, np.ones((5120, 3), NUMPY[dtype])
    result, _ = computed(lambda: into_rows("add", 40, index, values))
    np.testing.assert_array_equal(result[:3, 0], [4096, 1024, 0])


@pytest.mark.parametrize("flags", [{}, {"deterministic": 1}])
def test_a_long_sum_into_one_element_does_not_drift(flags):
    index, values = np.zeros(70_000, "int32"), np.full((70_000, 1), 0.1, "float32")
    result, _ = computed(lambda: into_rows("add", 2, index, values), **flags)
    np.testing.assert_allclose(result[:, 0], [7000, 0], rtol=1e-6)


@pytest.mark.parametrize(
    "knobs",
    [
        {},
        {"hoist": 0, "lanes": 4, "threads": 64},
        {"row_threads": 8, "parts": 3, "columns": 0},
        {"row_threads": 4, "columns": 1, "lanes": 2},
        {"collisions": IN_TURN},
        {"collisions": IN_TURN, "hoist": 0},
        {"collisions": SORTED},
        {"collisions": SORTED, "hoist": 0, "threads": 64},
    ],
    ids=str,
)
def test_free_loops_under_a_guard(knobs):
    index, values = indices(19, 8, -1), small_numbers((19, 6, 150))
    result, _ = computed(lambda: into_rows("add", 7, index, values, ["i2>9*i0-20"]), knobs)
    is_kept = np.arange(150) <= 9 * np.arange(19)[:, None, None] - 20
    np.testing.assert_array_equal(result, combined("add", 7, index, (values * is_kept).sum(2)))


def test_the_gradient_of_an_embedding():
    tokens, weights = indices((5, 23), 17), small_numbers((5, 23, 12))

    def gradient():
        table = jt.zeros((17, 12))
        return jt.grad((table[stored(tokens)] * stored(weights)).sum(), table)

    result, _ = computed(gradient)
    expected = combined("add", 17, tokens.ravel(), weights.reshape(-1, 12))
    np.testing.assert_array_equal(result, expected)


def assigned(target, index, values):
    result = stored(target)
    result[index] = stored(values)
    return result


@pytest.mark.parametrize(
    ("rows", "count", "way"), [(9, 5, IN_TURN), (9, 70, BY_ATOMICS), (3000, 70, BY_ATOMICS)]
)
def test_the_last_row_that_is_assigned_wins(rows, count, way):
    index = indices(count, min(rows, count // 2)) * (rows // 40 + 1)
    target, values = small_numbers((rows, 12)), small_numbers((count, 12), most=1000)
    result, config = computed(lambda: assigned(target, stored(index), values), deterministic=1)
    assert config["collisions"] == way
    for row, value in zip(index, values, strict=True):
        target[row] = value
    np.testing.assert_array_equal(result, target)


@pytest.mark.parametrize(("columns", "dtype"), [(20, "int8"), (900, "float16")])
def test_the_last_element_that_is_assigned_wins(columns, dtype):
    index, target = indices((7, 33), 20), small_numbers((7, columns), dtype)
    values = small_numbers((7, 33), dtype, most=100)
    result, _ = computed(lambda: stored(target).scatter(1, stored(index), stored(values)))
    for row, step in np.ndindex(7, 33):
        target[row, index[row, step]] = values[row, step]
    np.testing.assert_array_equal(result, target)


@pytest.mark.parametrize("op", ["add", "maximum"])
def test_deterministic_sorts_segments_of_every_length(op):
    index = np.random.default_rng(0).permutation(np.arange(-1, 40).repeat(np.arange(41)[::-1]))
    index, values = index.astype("int32"), small_numbers((index.size, 5), most=1000)
    result, config = computed(lambda: into_rows(op, 42, index, values), deterministic=1)
    assert config["collisions"] == SORTED
    np.testing.assert_array_equal(result, combined(op, 42, index, values))


@pytest.mark.parametrize(("op", "dtype"), [("add", "int8"), ("logical_xor", "bool")])
def test_many_values_do_not_contend_for_one_swap(op, dtype):
    index, values = indices(1500, 3), small_numbers((1500, 2), dtype)
    result, config = computed(lambda: into_rows(op, 3, index, values))
    assert config["collisions"] == SORTED
    np.testing.assert_array_equal(result, combined(op, 3, index, values))


def test_deterministic_sorts_each_row_by_itself():
    index, values = indices((3, 70), 6), small_numbers((3, 70), "float64")
    target = small_numbers((3, 6), "float64")
    result, config = computed(
        lambda: stored(target).scatter(1, stored(index), stored(values), "add"), deterministic=1
    )
    assert config["collisions"] == SORTED
    np.add.at(target, (np.arange(3)[:, None], index), values)
    np.testing.assert_array_equal(result, target)


def test_deterministic_refuses_atomics_on_floats():
    index, values = indices(45, 11), small_numbers((45, 7))
    with pytest.raises(ArgumentError, match="collisions=1 is impossible"):
        computed(lambda: into_rows("add", 11, index, values), {"collisions": 1}, deterministic=1)


class TestAtomicTuner:
    index, values = indices(9, 4), small_numbers((9, 3, 40))

    @pytest.fixture(autouse=True)
    def _nothing_is_told_yet(self, monkeypatch):
        monkeypatch.setattr(atomic_log, "_told", MetKernels())

    def moves(self, expression, expected, **flags):
        with jt.log_capture_scope(log_silent=1, log_vprefix="atomic=100,data=100", **flags) as logs:
            np.testing.assert_array_equal(expression().numpy(), expected)
        return find_log_with_re(logs, "atomictuner: move (.*)")

    def moves_of(self, op, **flags):
        expected = combined(op, 4, self.index, getattr(np, op).reduce(self.values, 2))
        return self.moves(lambda: into_rows(op, 4, self.index, self.values), expected, **flags)

    def test_it_tells_of_each_new_kernel_once(self):
        assert self.moves_of("add", compile_options={"run": 1}) == ["atomicAdd to loop 1"]
        assert self.moves_of("add", compile_options={"run": 1}) == []
        assert self.moves_of("maximum") == ["atomicCAS to loop 1"]

    @pytest.mark.parametrize("name", ["atomic_tuner", "atomic"])
    def test_it_is_turned_off(self, name):
        assert self.moves_of("add", exclude_pass=name) == []

    def test_it_is_silent_where_no_atomic_moves(self):
        x, rows = self.values, self.values[..., 0].copy()
        assert self.moves_of("add", deterministic=1) == []
        assert self.moves(lambda: stored(x).reindex_reduce("add", [3], ["i1"]), x.sum((0, 2))) == []
        expected = combined("add", 4, self.index, rows)
        assert self.moves(lambda: into_rows("add", 4, self.index, rows), expected) == []

    def test_a_scatter_that_is_not_inverted(self):
        x = self.values
        moves = self.moves(
            lambda: stored(x).reindex_reduce("add", [9], ["i0"]),
            x.sum((1, 2)),
            exclude_pass="inversion",
        )
        assert moves == ["atomicAdd to loop 0"]
