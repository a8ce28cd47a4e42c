import numpy as np
import pytest

import jtvm as jt
from jtvm.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from tests.ops.checks import assert_same

GRID = np.arange(6, dtype="float32").reshape(2, 3)


def test_without_axes_flip_and_roll_take_the_first():
    assert_same(jt.flip(GRID), GRID[::-1])
    assert_same(jt.roll(GRID, 1), GRID[::-1])


def test_each_shift_and_diagonal_counts_in_a_plan_that_is_reused():
    x = jt.array(GRID)
    for n in range(-3, 4):
        y = x.roll((n, 1), (1, -1)).tril(n)
        assert_same(y, np.tril(np.roll(GRID, n + 1, 1), n))
        assert_same(jt.grad(y * GRID, x), np.roll(np.tril(GRID, n), -n - 1, 1))


def test_repeat_takes_fewer_counts_than_axes():
    assert_same(jt.repeat(GRID, 2), np.tile(GRID, 2))


def test_a_triangle_hides_what_is_not_finite():
    assert_same(jt.triu(jt.full((2, 2), np.inf)), [[np.inf, np.inf], [0, np.inf]])


def test_counts_may_change_under_jit_if_their_sum_is_given():
    repeated = jt.jit(lambda x, counts: x.repeat_interleave(counts, 1, output_size=4))
    for counts in ([1, 1, 2], [4, 0, 0], [0, 1, 3], [0, 0, 4], [2, 2, 0]):
        assert_same(repeated(jt.array(GRID), jt.array(counts)), GRID.repeat(counts, 1))
    for counts in ([1, 1, 1], [3, -1, 2]):
        with pytest.raises(IndexingError, match="output_size"):
            repeated(jt.array(GRID), jt.array(counts)).sync()


def test_linspace_ends_exactly():
    assert_same(jt.linspace(0, 1, 5), [0, 0.25, 0.5, 0.75, 1], "float32")
    assert jt.linspace(0.7, 0.1, 7, "float64").tolist()[::6] == [0.7, 0.1]


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: x.flip([0, -2]), ShapeError, "twice"),
        (lambda x: x.roll((1, 2), 0), ArgumentError, "do not pair"),
        (lambda x: x.repeat(-1, 1), ArgumentError, "negative"),
        (lambda x: x.repeat_interleave(-1), ArgumentError, "-1 times"),
        (lambda x: x.repeat_interleave([1, -2], 0), ArgumentError, "-2 is negative"),
        (lambda x: x.repeat_interleave([1, 2], 1), ShapeError, r"not \[1\] or \[3\]"),
        (lambda x: x.repeat_interleave([1.0, 2.0], 0), DTypeError, "integers"),
        (lambda x: x[0].tril(), ShapeError, "matrix"),
        (lambda x: x[None].diag(), ShapeError, "vector or a matrix"),
        (lambda x: x.diagonal(0, 1, 1), ShapeError, "twice"),
        (lambda x: jt.meshgrid(x, x), ShapeError, "vectors"),
        (lambda x: jt.linspace(x, 1, 3), ShapeError, "numbers"),
        (lambda x: jt.linspace(0, 1, -3), ShapeError, "negative"),
        (lambda x: x.arg_reduce("add", 0), ArgumentError, "max"),
    ],
)
def test_errors_name_their_cause(call, error, text):
    with pytest.raises(error, match=text):
        call(jt.ones(2, 3))
