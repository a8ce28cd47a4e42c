"""The gather that replaces a scatter meets each element once, at the place where it was sent."""

import itertools
import random

import numpy as np
import pytest

from jtvm.compiler.inversion import invert
from jtvm.graph.indexing import index_map
from jtvm.ir import expr
from tests.ir.grids import on_grid


def assert_inverts(mapping, destination, arguments=()):
    """`destination` gives the target's position for a point of the domain, or None."""
    expected = sorted(
        (place, point)
        for point in np.ndindex(*mapping.domain)
        if (place := destination(point)) is not None
        and all(0 <= n < extent for n, extent in zip(place, mapping.target, strict=True))
    )
    inverse = invert(mapping)
    gather, crop = inverse.gather, inverse.crop
    valid = on_grid(gather.valid, gather.domain, arguments) != 0
    sources = np.stack([on_grid(x, gather.domain, arguments) for x in gather.indices], -1)
    kept = np.stack([on_grid(x, crop.domain) for x in crop.indices], -1)
    found = [
        (place, tuple(point))
        for place in np.ndindex(*mapping.target)
        for point in sources[tuple(kept[place])][valid[tuple(kept[place])]].tolist()
    ]
    assert sorted(found) == expected, mapping


@pytest.mark.parametrize("stride", [1, 2, 3, 4, 6, -2])
@pytest.mark.parametrize("dilation", [1, 2, 3, 4, -1, -3])
def test_every_window(stride, dilation):
    for positions, taps, start, size in itertools.product([1, 5], [2, 3, 7], [-3, 0, 8], [1, 13]):
        position, tap = expr.axes_of((positions, taps))
        mapping = index_map(
            (positions, taps), (size,), (position * stride + tap * dilation + start,)
        )
        assert_inverts(mapping, lambda p, start=start: (p[0] * stride + p[1] * dilation + start,))


def check_random_map(rng):
    """Says whether the map could be inverted."""
    domain = tuple(rng.randint(1, 5) for _ in range(rng.randint(1, 4)))
    target = tuple(rng.randint(1, 12) for _ in range(rng.randint(1, 3)))
    factors = np.zeros((len(target), len(domain)), int)
    for axis in range(len(domain)):
        factors[rng.randrange(len(target)), axis] = rng.choice([0, 1, 1, 2, 3, 5, 10, -1, -2])
    starts = [rng.randint(-3, 6) for _ in target]
    axes, shift, skips = expr.axes_of(domain), rng.randint(0, 4), rng.random() < 0.3
    indices = [
        expr.weighted_sum(zip(axes, row, strict=True), start)
        for row, start in zip(factors.tolist(), starts, strict=True)
    ]
    if shift:
        indices[0] += expr.argument(0, 0, 4)
        starts[0] += shift
    allowed = expr.less((axes[0] + axes[-1]) % 3, 2) if skips else expr.TRUE
    mapping = index_map(domain, target, tuple(indices), allowed)

    def destination(point):
        is_skipped = skips and (point[0] + point[-1]) % 3 == 2
        return None if is_skipped else tuple((factors @ point + starts).tolist())

    if invert(mapping) is None:
        return False
    assert_inverts(mapping, destination, [shift])
    return True


@pytest.mark.parametrize("seed", range(4))
def test_random_linear_maps(seed):
    rng = random.Random(seed)
    assert sum(check_random_map(rng) for _ in range(200)) > 150


def test_no_work_is_spent_on_the_gaps_of_a_stride():
    position, tap = expr.axes_of((16, 4))
    inverse = invert(index_map((16, 4), (32,), (position * 2 + tap - 1,)))
    assert np.prod(inverse.gather.domain) == 16 * 4


def test_maps_that_cannot_be_solved_stay_scatters():
    i, j, k = expr.axes_of((4, 4, 4))
    for indices in [(i * j, k), (i + j, j + k), (i + j + k, expr.ZERO), (expr.lookup(0, [i]), j)]:
        assert invert(index_map((4, 4, 4), (9, 9), indices)) is None
