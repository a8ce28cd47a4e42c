"""Sizes, and expressions with sizes, give what integers give, for every value of the symbols."""

import itertools
import json
import math
import operator
import random

import numpy as np
import pytest

from jtvm.ir import expr, sizes
from jtvm.ir.evaluate import evaluate
from jtvm.ir.expr import Expr

N, M = sizes.symbol(0, 2, 9, 4), sizes.symbol(1, 1, 6, 2)
POINTS = list(itertools.product(range(2, 10), range(1, 7)))


def at(point):
    return lambda size: sizes.replaced(size, lambda symbol: point[symbol.operands])


def random_size(rng, depth):
    """A size, and the same number as a function of plain integers."""
    if depth == 0:
        k = rng.randint(-5, 12)
        return rng.choice([(N, lambda n, m: n), (M, lambda n, m: m), (k, lambda n, m: k)])
    (a, f), (b, g) = random_size(rng, depth - 1), random_size(rng, rng.randrange(depth))
    pairs = [(op, op) for op in (operator.add, operator.sub, operator.mul)]
    pairs += [(sizes.least, min), (sizes.greatest, max)]
    if sizes.smallest(b) > 0:
        pairs += [(operator.floordiv, operator.floordiv), (operator.mod, operator.mod)] * 2
    ours, plain = rng.choice(pairs)
    return ours(a, b), lambda n, m: plain(f(n, m), g(n, m))


def test_arithmetic_bounds_and_json_agree_with_integers():
    rng = random.Random(0)
    for _ in range(300):
        size, plain = random_size(rng, 3)
        values = [plain(*point) for point in POINTS]
        assert [at(point)(size) for point in POINTS] == values
        assert sizes.smallest(size) <= min(values) <= max(values) <= sizes.largest(size)
        assert sizes.typical(size) == plain(4, 2)
        assert sizes.from_json(json.loads(json.dumps(sizes.to_json(size)))) == size


def test_a_comparison_holds_everywhere_or_raises():
    rng, decided = random.Random(1), 0
    for _ in range(600):
        (a, f), (b, g) = random_size(rng, 2), random_size(rng, 1)
        compare = rng.choice([operator.lt, operator.le, operator.gt, operator.ge])
        try:
            answer = compare(a, b)
        except sizes.UndecidedError:
            continue
        decided += 1
        assert {compare(f(*point), g(*point)) for point in POINTS} == {answer}
    assert decided > 200


def test_what_a_reshape_needs_is_simplified():
    assert (8 * N * M - 1) // (N * M) == 7
    assert (N * N + 2 * N + 1) // (N + 1) == N + 1
    assert sizes.common_divisor(6 * N * M, 4 * N) == 2 * N
    row, column = expr.axes_of((M, N))
    assert expr.unflatten(expr.flatten((row, column), (M, N)), (M, N)) == (row, column)


@pytest.mark.parametrize("use", [int, float, range, math.isinf, lambda n: n / 2, lambda n: [0] * n])
def test_a_size_is_never_taken_for_one_of_its_values(use):
    with pytest.raises(TypeError):
        use(N)


def random_expression(rng, axes, number, depth):
    """`number` maps each size, so one seed gives an expression with sizes and one without."""
    if depth == 0:
        return rng.choice(axes)
    a, b = (random_expression(rng, axes, number, d) for d in (depth - 1, rng.randrange(depth)))
    k = number(rng.choice([2, 3, 4, N, N, M, 2 * N, N * M, N + 1]))
    return rng.choice(
        [
            lambda: a * k + b,
            lambda: a * k + b,
            lambda: a - k,
            lambda: k - a,
            lambda: a // k,
            lambda: a % k,
            lambda: expr.minimum(a, b),
            lambda: expr.select(expr.less(a, k), a, b),
            lambda: expr.select(expr.equal(a, expr.const(k)), b, a),
        ]
    )()


def everywhere(x, shape):
    grid = np.indices(shape)
    return np.broadcast_to(evaluate(x, lambda atom, _: grid[atom.data[0]]), shape)


def test_expressions_with_sizes_agree_with_those_without():
    shape, compared = (4, N, M + 1), 0
    for seed in range(150):
        try:
            x = random_expression(random.Random(seed), expr.axes_of(shape), lambda k: k, 3)
        except sizes.UndecidedError:
            continue
        compared += 1
        assert Expr.from_json(json.loads(json.dumps(x.to_json()))) == x
        for point in POINTS[::5]:
            real = tuple(map(at(point), shape))
            plain = random_expression(random.Random(seed), expr.axes_of(real), at(point), 3)
            expected = everywhere(plain, real)
            np.testing.assert_array_equal(everywhere(x.with_sizes(at(point)), real), expected)
            assert at(point)(x.low) <= expected.min() <= expected.max() <= at(point)(x.high)
    assert compared > 130
