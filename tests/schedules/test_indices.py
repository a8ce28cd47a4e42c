"""Index strings keep C's meaning in machine code."""

import random

import numpy as np
import pytest

import jtvm as jt
from tests.ir.c_expressions import random_formula
from tests.ir.grids import tabulated
from tests.kernels import run, stored

SHAPE = (6, 19)


@pytest.mark.parametrize("tuned", [1, 0])
@pytest.mark.parametrize("seed", range(2))
def test_random_index_strings_read_the_right_elements(seed, tuned):
    rng = random.Random(seed)
    formulas = [random_formula(rng, len(SHAPE), 3) for _ in range(12)]
    table = stored(np.arange(-20, 21, dtype="int32"))
    results = [table.reindex(SHAPE, [f"20+({formula.text})"], 99) for formula in formulas]
    with jt.flag_scope(enable_tuner=tuned):
        run(*results)
    for formula, result in zip(formulas, results, strict=True):
        value = tabulated(formula.value, SHAPE)
        expected = np.where(abs(value) <= 20, value, 99)
        np.testing.assert_array_equal(result.numpy(), expected, formula.text)


@pytest.mark.parametrize("tuned", [1, 0])
def test_an_index_beyond_32_bits_does_not_wrap_into_range(tuned):
    table = stored(np.arange(1, 6, dtype="int32"))
    far = stored(np.array([2, 2**32 + 1, -(2**32), 2**62], "int64"))
    with jt.flag_scope(enable_tuner=tuned):
        assert table.reindex([3], ["i0*4294967296+1"]).tolist() == [2, 0, 0]
        assert table.reindex([4], ["@e0(i0)"], extras=[far]).tolist() == [3, 0, 0, 0]


@pytest.mark.parametrize("tuned", [1, 0])
def test_a_float_index_truncates_and_one_that_is_no_number_is_outside(tuned):
    table = stored(np.arange(1, 6, dtype="int32"))
    at = stored(np.array([-0.9, 1.9, -1, np.nan, np.inf, -1e30], "float32"))
    with jt.flag_scope(enable_tuner=tuned):
        assert table.reindex([6], ["@e0(i0)"], extras=[at]).tolist() == [1, 2, 0, 0, 0, 0]
