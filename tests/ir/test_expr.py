"""Simplified expressions, and their bounds, against Python's integers."""

import json
import math
import operator
import random

import numpy as np
import pytest

from jtvm.ir import expr
from jtvm.ir.expr import Expr
from tests.ir.c_expressions import c_divide, c_modulo
from tests.ir.grids import on_grid, tabulated

SHAPE = (5, 4, 6)
ARGUMENT_RANGE = (-3, 9)
PAIRS = [
    *[(operator.add, operator.add), (operator.sub, operator.sub)] * 4,
    (operator.mul, operator.mul),
    (expr.truncated_divide, c_divide),
    (expr.truncated_modulo, c_modulo),
    (expr.minimum, min),
    (expr.maximum, max),
    (expr.less, operator.lt),
    (expr.equal, operator.eq),
]
seeds = pytest.mark.parametrize("seed", range(5))


def random_expression(rng, depth, argument):
    """An expression, and the same as a function of a point, which nothing simplifies."""
    if depth == 0:
        n, number = rng.randrange(len(SHAPE)), rng.randint(-7, 12)
        leaves = [(expr.axis(n, SHAPE[n]), lambda p: p[n])] * 5
        leaves += [(expr.const(number), lambda _: number)] * 2
        return rng.choice([*leaves, (expr.argument(0, *ARGUMENT_RANGE), lambda _: argument)])
    a, f = random_expression(rng, depth - 1, argument)
    n, kind = rng.choice([1, 2, 2, 3, 4, 4, 6, 8, 12]), rng.random()
    if kind < 0.5:
        step = rng.choice([operator.mul, operator.floordiv, operator.mod, lambda x, n: n - x])
        return step(a, n), lambda p: step(f(p), n)
    b, g = random_expression(rng, rng.randrange(depth), argument)
    if kind < 0.6:
        return a * n + b, lambda p: f(p) * n + g(p)
    if kind < 0.67:
        m = rng.choice([2, 3, 4])
        return a // n % m * n + a % n + b, lambda p: f(p) // n % m * n + f(p) % n + g(p)
    if kind < 0.74:
        either = expr.any_of([expr.less(a, n), expr.negation(expr.non_negative(b))])
        return expr.select(either, a, b), lambda p: f(p) if f(p) < n or g(p) < 0 else g(p)
    ours, plain = rng.choice(PAIRS)
    return ours(a, b), lambda p: int(plain(f(p), g(p)))


def samples(seed, count):
    rng = random.Random(seed)
    for _ in range(count):
        argument = rng.randint(*ARGUMENT_RANGE)
        yield *random_expression(rng, rng.randint(1, 6), argument), [argument]


@seeds
def test_value_bounds_and_strides(seed):
    for x, function, arguments in samples(seed, 400):
        expected = tabulated(function, SHAPE)
        assert (on_grid(x, SHAPE, arguments) == expected).all(), x
        assert x.low <= expected.min() <= expected.max() <= x.high, x
        for axis in range(len(SHAPE)):
            if (stride := x.stride(axis)) is not None:
                assert (np.diff(expected, axis=axis) == stride).all(), x


@seeds
def test_substitution_is_composition(seed):
    n = expr.axis(0, 60)
    axes = [n // 12, 3 - n % 4, (n * 5 + 1) % 6]
    for x, function, arguments in samples(seed, 150):
        expected = [function((n // 12, 3 - n % 4, (n * 5 + 1) % 6)) for n in range(60)]
        composed = x.substitute(axes)
        assert on_grid(composed, (60,), arguments).tolist() == expected, x
        assert composed.low <= min(expected) <= max(expected) <= composed.high, x


@seeds
def test_json_round_trip(seed):
    for x, _, _ in samples(seed, 200):
        again = Expr.from_json(json.loads(json.dumps(x.to_json())))
        assert (again, hash(again), again.low, again.high) == (x, hash(x), x.low, x.high)


@pytest.mark.parametrize("shape", [(24,), (2, 12), (4, 1, 6), (2, 3, 2, 2), (3, 8)])
def test_a_reshape_and_its_inverse_leave_no_division(shape):
    axes = expr.axes_of((2, 3, 4))
    position = expr.flatten(axes, (2, 3, 4))
    there = expr.unflatten(position, shape)
    expected = np.unravel_index(np.arange(24), shape)
    np.testing.assert_array_equal([on_grid(x, (2, 3, 4)).ravel() for x in there], expected)
    assert expr.flatten(there, shape) == position
    assert expr.unflatten(position, (2, 3, 4)) == axes


def test_only_the_checks_that_can_fail_remain():
    position, tap = expr.axes_of((8, 3))
    assert expr.inside([position + tap], [10]) == expr.TRUE
    assert expr.inside([position + tap], [9]) == expr.less(position + tap, 9)
    assert expr.inside([position + 10], [10]) == expr.FALSE
    assert expr.inside([position], [0]) == expr.FALSE


def test_an_axis_of_unknown_extent_is_never_assumed_small():
    n = expr.axis(0, None)
    assert ((n // 4).high, (n % 4).high, (-n).low) == (math.inf, 3, -math.inf)
    assert not expr.less(n, 2**40).is_const
    assert (n * 4 + expr.axis(1, 4)) // 4 == n
