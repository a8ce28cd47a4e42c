"""Fetching weights ahead reaches past their end, and changes no result."""

import numpy as np
import pytest

import jtvm as jt
from tests.kernels import whole_numbers


@pytest.mark.parametrize("options", [{}, {"block_depth": 100, "block_columns": 40, "parts": 2}])
def test_few_rows_times_many_weights(options, nothing_pending):
    a, b = whole_numbers(23, 450), whole_numbers(450, 301)
    with jt.flag_scope(compile_options=options):
        product = jt.array(a) @ jt.array(b)
        assert "prefetch" in jt.explain(product)
        np.testing.assert_array_equal(product.numpy(), a @ b)
