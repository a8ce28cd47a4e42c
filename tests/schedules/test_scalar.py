"""Every template computes every elementwise operator with NumPy's meaning."""

import numpy as np
import pytest

import jtvm as jt
from jtvm.graph.elementwise import PHILOX
from jtvm.graph.node import Node
from jtvm.ir.dtypes import DTYPES
from jtvm.schedules.cpu import elementwise_template
from jtvm.var import node_of, wrap
from tests.kernels import run, stored
from tests.schedules.operators import PHILOX_VECTORS, all_pairs, assert_all_right, every_operator

every_template = pytest.mark.parametrize("template", ["elementwise", "rows", "loop_nest"])


def operand_for(template, matrix):
    """Rows with gaps between them cannot be run as one loop."""
    if template == "rows":
        return stored(np.pad(matrix, [(0, 0), (0, 1)]))[:, :-1]
    return stored(matrix)


def computed_by(template, results):
    with jt.flag_scope(enable_tuner=template != "loop_nest"):
        assert set(run(*results.values()).templates) == {template}
    return {name: result.numpy() for name, result in results.items()}


@every_template
@pytest.mark.parametrize("dtype", sorted(DTYPES))
def test_every_operator_on_special_values(dtype, template, monkeypatch):
    monkeypatch.setattr(elementwise_template, "_MOST_LONG_FORMULAS", 100)
    a, b = all_pairs(dtype)
    results = every_operator(operand_for(template, a), operand_for(template, b))
    assert_all_right(computed_by(template, results), a, b)


FLOAT_FORMULAS = {
    "x - x": lambda x, y: x - x,
    "x * 0": lambda x, y: x * 0,
    "x + 0": lambda x, y: x + 0,
    "0 - x": lambda x, y: 0 - x,
    "x / x": lambda x, y: x / x,
    "x / 3": lambda x, y: x / 3,
    "x == x": lambda x, y: x == x,
    "x != x": lambda x, y: x != x,
    "not x < y": lambda x, y: ~(x < y),
    "x < y or x >= y": lambda x, y: (x < y) | (x >= y),
    "x + y - y": lambda x, y: x + y - y,
    "x * y / y": lambda x, y: x * y / y,
    "x * y - y * 3": lambda x, y: x * y - y * 3,
}
INTEGER_FORMULAS = {
    "x + 1 > x": lambda x, y: x + 1 > x,
    "x + y < x": lambda x, y: x + y < x,
    "x - y < 0": lambda x, y: x - y < 0,
    "abs(x) < 0": lambda x, y: abs(x) < 0,
    "-x == x": lambda x, y: -x == x,
    "x * 2 // 2": lambda x, y: x * 2 // 2,
    "x * 3 % 3": lambda x, y: x * 3 % 3,
    "x // x": lambda x, y: x // x,
    "x // 0": lambda x, y: x // 0,
    "x // -1": lambda x, y: x // -1,
    "x << 2 >> 2": lambda x, y: x << 2 >> 2,
}


@every_template
@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "int32", "int64"])
def test_no_rule_of_algebra_is_applied_where_it_does_not_hold(dtype, template):
    formulas = FLOAT_FORMULAS if dtype.startswith("float") else INTEGER_FORMULAS
    a, b = all_pairs(dtype)
    x, y = operand_for(template, a), operand_for(template, b)
    results = computed_by(template, {name: formula(x, y) for name, formula in formulas.items()})
    with np.errstate(all="ignore"):
        for name, formula in formulas.items():
            got, want = results[name], formula(a, b)
            np.testing.assert_array_equal(got, want, name, strict=True)
            assert (np.signbit(got) == np.signbit(want))[want == 0].all(), name


def test_a_kernel_for_zero_is_not_reused_for_minus_zero():
    x = stored(np.ones(5, "float32"))
    for fill in (0.0, -0.0):
        padded = x.reindex([7], ["i0-1"], fill).numpy()
        assert np.signbit(padded[0]) == np.signbit(fill)


@every_template
def test_philox_gives_the_published_answers(template):
    counter, key, expected = (np.tile(column, (3, 13)) for column in PHILOX_VECTORS.T)
    operands = operand_for(template, counter), operand_for(template, key)
    bits = wrap(Node(PHILOX, tuple(map(node_of, operands)), counter.shape, "uint64"))
    np.testing.assert_array_equal(computed_by(template, {"bits": bits})["bits"], expected)
