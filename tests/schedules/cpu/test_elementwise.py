"""Elementwise kernels are compiled once, whatever the size and the scalars."""

import numpy as np

from tests.kernels import run, stored, whole_numbers


def test_one_kernel_serves_every_size_rank_and_scalar():
    schedules = set()
    for n, shape in enumerate([(1,), (7,), (64,), (3, 5), (2, 3, 4, 5), (1, 1025), (301, 1001)]):
        a, b = whole_numbers(*shape), whole_numbers(*shape, seed=1)
        y = (stored(a) * (n + 1.5) - stored(b)).abs()
        schedules.update(run(y).schedules)
        np.testing.assert_array_equal(y.numpy(), abs(a * (n + 1.5) - b))
    (schedule,) = schedules
    assert schedule.template.name == "elementwise"
    assert dict(schedule.config)["lanes"] >= 4


def test_one_element_with_too_many_long_formulas_for_this_template():
    y, want = stored(np.float32([0.5])), 0.5
    for _ in range(12):
        y, want = y.tanh().exp(), np.exp(np.tanh(want))
    assert run(y).templates == ["rows"]
    np.testing.assert_allclose(y.numpy(), [want], rtol=1e-6)
