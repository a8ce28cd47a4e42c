"""Index strings mean what they mean in C, and what is not such a string is refused."""

import random

import numpy as np
import pytest

from jtvm.errors import ArgumentError
from jtvm.ir import expr
from jtvm.ir.parse import MAX_DEPTH, MAX_LENGTH, Extra, IndexParser
from tests.ir.c_expressions import random_formula
from tests.ir.grids import on_grid, tabulated

SHAPE = (7, 5)


def parser():
    names = {f"i{n}": axis for n, axis in enumerate(expr.axes_of(SHAPE))}
    return IndexParser(names, [Extra(1, is_float=False)])


@pytest.mark.parametrize("seed", range(5))
def test_random_expressions_follow_c(seed):
    rng = random.Random(seed)
    for _ in range(200):
        formula = random_formula(rng, len(SHAPE), rng.randint(1, 4))
        expected = tabulated(formula.value, SHAPE)
        assert (on_grid(parser().index(formula.text), SHAPE) == expected).all(), formula.text
        holds = on_grid(parser().condition(formula.text), SHAPE)
        assert (holds == (expected != 0)).all(), formula.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(i0-3)/2", [-1, -1, 0, 0, 0, 1, 1]),
        ("(i0-3)%2", [-1, 0, -1, 0, 1, 0, 1]),
        ("(i0-3)/-2", [1, 1, 0, 0, 0, -1, -1]),
        ("(i0-3)>>1", [-2, -1, -1, 0, 0, 1, 1]),
        ("6/(i0-3)", [-2, -3, -6, 0, 6, 3, 2]),
        ("1<i0<2", [1] * 7),
        ("i0<2?0:i0<4?1:2", [0, 0, 1, 1, 2, 2, 2]),
        ("i0<2?i1:i0", [0, 0, 2, 3, 4, 5, 6]),
        ("i0<2?i0:9", [0, 1, 9, 9, 9, 9, 9]),
        ("i0*0.5-1.75", [-1, -1, 0, 0, 0, 0, 1]),
        ("i0/2*2.0f", [0, 0, 2, 2, 4, 4, 6]),
        ("i0/2.*2", [0, 1, 2, 3, 4, 5, 6]),
        ("max(i0,2.5)*2", [5, 5, 5, 6, 8, 10, 12]),
        ("(i0<3?.5:i0)*2", [1, 1, 1, 6, 8, 10, 12]),
        ("i0*1e-1>0.25", [0, 0, 0, 1, 1, 1, 1]),
        ("!(i0*0.25)", [1, 0, 0, 0, 0, 0, 0]),
    ],
)
def test_truncation_precedence_and_floats(text, expected):
    assert on_grid(parser().index(text), SHAPE)[:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("text", "reached"),
    [
        ("i0<3 && @e0(i0)", lambda i: i < 3),
        ("i0<3 || @e0(i0)", lambda i: i >= 3),
        ("i0%2 ? @e0(i0) : 0", lambda i: i % 2 == 1),
        ("i0%2 ? 0 : i0>2 && @e0(i0)", lambda i: (i % 2 == 0) & (i > 2)),
    ],
)
def test_a_read_counts_only_where_c_would_reach_it(text, reached):
    reading = parser()
    reading.index(text)
    (read,) = reading.reads
    np.testing.assert_array_equal(on_grid(read.reached, SHAPE)[:, 0], reached(np.arange(7)))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "found the end"),
        ("i0+", "found the end"),
        ("i2", "one of i0, i1 but found 'i2'"),
        ("(i0", r"expected '\)'"),
        ("i0 i1", "expected the end"),
        ("i0?1", "expected ':'"),
        ("i0**2", r"found '\*'"),
        ("len(i0)", "found 'len'"),
        ("min(i0)", "takes 2 arguments, not 1"),
        ("@e1(i0)", "there are 1 extras"),
        ("@e0(i0,i1)", "takes 1 arguments, not 2"),
        ("i0%1.5", "takes integers"),
        ("1<<i0", "constant count"),
        ("i0<<63", "constant count"),
        ("(i0<<62)*4", "overflows 64 bits"),
        ("9" * 19, "expected a number"),
        pytest.param("i0" + "+1" * MAX_LENGTH, "longer than", id="long"),
        pytest.param("(" * 1000 + "i0" + ")" * 1000, "nests deeper", id="parentheses"),
        pytest.param("!" * 1000 + "i0", "nests deeper", id="signs"),
        pytest.param("i0" + "*i1" * 1000, "too complex", id="products"),
        pytest.param("i0" + "%(i1-2)" * 40, "too complex", id="remainders"),
    ],
)
def test_a_bad_string_is_refused_with_its_problem(text, problem):
    with pytest.raises(ArgumentError, match=problem):
        parser().index(text)


def test_strings_at_the_limits_are_taken():
    i0 = expr.axis(0, SHAPE[0])
    assert parser().index("(" * MAX_DEPTH + "i0" + ")" * MAX_DEPTH) == i0
    assert parser().index("i0" + "+1" * (MAX_LENGTH // 2 - 1)) == i0 + (MAX_LENGTH // 2 - 1)
