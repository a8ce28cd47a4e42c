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


def test_avx2_reads_no_lane_of_a_vector_that_is_half_padding(run_python):
    """A guard on the row and a constant one on the lanes, in vectors of several registers."""
    printed = run_python(
        """
        import numpy as np
        import jtvm as jt
        from scripts.fuzz import machines
        from scripts.fuzz.program import Machine

        machines.become(Machine(hides_avx512=True))
        for dtype, lanes, padding in [("float64", 8, 4), ("float32", 16, 8), ("float64", 16, 8)]:
            x = np.arange(1, 421, dtype=dtype).reshape(20, 21)
            windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, padding), (6, 2))
            shifted = [f"i0+i2-{padding}", f"i1+i3-{padding}"]
            with jt.flag_scope(compile_options={"lanes": lanes, "stream": 1}):
                sums = jt.array(x, dtype).reindex(windows.shape, shifted).sum([2, 3])
            print(np.array_equal(sums.numpy(), windows.sum((2, 3))))
        """
    ).stdout
    assert printed.split() == ["True"] * 3
