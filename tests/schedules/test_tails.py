"""Guarded loads in the narrow vectors that end a row."""

import numpy as np
import pytest

import jtvm as jt
from jtvm import nn
from tests.compiler.random_graphs import assert_matches_reference


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_padded_pooling_at_every_leftover_width(dtype):
    rng = np.random.default_rng(0)
    results = []
    for width in (3, 5, 6, 7, 9, 15):
        x = jt.array(rng.normal(size=(3, 4, 7, width)), dtype=dtype)
        y = nn.max_pool2d(x, 3, stride=1, padding=1)
        results += [y, jt.grad(y * y, x)]
    assert_matches_reference(results)
