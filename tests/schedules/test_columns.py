"""Skinny products read their columns in place, and an unrolled loop's share one copy of them."""

import numpy as np
import pytest

import jtvm as jt
from tests.kernels import run, stored, whole_numbers

pytestmark = pytest.mark.usefixtures("nothing_pending")


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "options"),
    [
        (19, 211, 83, {}),
        (100, 120, 80, {}),
        (7, 1100, 9, {}),
        (5, 300, 256, {"block_depth": 64, "parts": 3}),
        (30, 200, 67, {"block_columns": 32, "block_depth": 48, "tile_vectors": 1}),
    ],
)
def test_a_skinny_product_is_exact(rows, depth, columns, options):
    a, b = whole_numbers(3, rows, depth), whole_numbers(3, depth, columns + 2, seed=1)
    with jt.flag_scope(compile_options=options):
        got = stored(a) @ stored(b)[:, :, 2:] + 1
    np.testing.assert_array_equal(got.numpy(), a @ b[:, :, 2:] + 1)


def test_the_turns_of_a_loop_read_one_copy_of_their_weights():
    state, weights = whole_numbers(9, 101), whole_numbers(101, 101, seed=1)
    mine, matrix = stored(state), stored(weights)
    for _ in range(7):
        mine, state = (mine @ matrix.t()).clamp(-3, 3), (state @ weights.T).clip(-3, 3)
    (plan,) = run(mine).plans
    np.testing.assert_array_equal(mine.numpy(), state)
    (leaf,) = (n for n in range(2) if plan.buffers[n].size == weights.size)
    assert [bool(step.kernel.contraction) for step in plan.steps if leaf in step.buffers] == [False]


@pytest.mark.parametrize(("rows", "depth", "columns"), [(2, 1100, 1037), (7, 333, 3301)])
def test_a_few_rows_stream_a_large_matrix_in_shallow_blocks(rows, depth, columns):
    a, b = whole_numbers(rows, depth), whole_numbers(depth, columns, seed=1)
    got = stored(a) @ stored(b) + 1
    (schedule,) = run(got).schedules
    np.testing.assert_array_equal(got.numpy(), a @ b + 1)
    assert dict(schedule.config)["block_depth"] == 16
