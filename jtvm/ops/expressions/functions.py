"""TVM's scalar functions, on nodes of one shape."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from jtvm.graph import elementwise as ew
from jtvm.graph.node import Node
from jtvm.graph.sources import Constant, literal, literal_like
from jtvm.ir.dtypes import FLOATS, Number, Shape
from jtvm.ops.elementary import FORMULAS, has_sign
from jtvm.ops.terms import Formula, Term
from jtvm.var.operands import fitted
from jtvm.var.promotion import working_float


def number(value: Number, shape: Shape, dtype: str) -> Node:
    """A literal, or a formula for the two floats that cannot be one."""
    value = fitted(value, dtype)
    if value != value:
        return ew.div(literal(0.0, shape, dtype), literal(0.0, shape, dtype))
    if repr(value) == "-0.0":
        return ew.neg(literal(0.0, shape, dtype))
    return literal(value, shape, dtype)


def _fmod(a: Node, b: Node) -> Node:
    """C's remainder, which has the sign of `a`."""
    if a.dtype in FLOATS:
        return _in_full_precision(_float_fmod, a, b)
    rest = ew.binary("mod", a, b)
    signs_differ = ew.binary("logical_xor", ew.compare("less", a, 0), ew.compare("less", b, 0))
    is_off = ew.binary("logical_and", signs_differ, ew.compare("not_equal", rest, 0))
    return ew.sub(rest, ew.masked(is_off, b))


def _float_fmod(a: Term, b: Term) -> Term:
    is_negative = has_sign(a)
    rest = Term(ew.binary("mod", a.unless(is_negative, -a).node, abs(b).node))
    return rest.unless(is_negative, -rest)


def _divide(a: Node, b: Node) -> Node:
    if a.dtype in FLOATS:
        return ew.div(a, b)
    return ew.binary("floor_divide", ew.sub(a, _fmod(a, b)), b)


def _power(a: Node, b: Node) -> Node:
    exponent = b.op.value if isinstance(b.op, Constant) else None
    return (ew.power(a, exponent) if exponent else None) or ew.binary("pow", a, b)


def _in_full_precision(formula: Formula, *nodes: Node) -> Node:
    dtype = nodes[0].dtype
    return ew.cast(formula(*(Term(ew.cast(x, working_float(dtype))) for x in nodes)).node, dtype)


_FORMULAS: dict[str, Formula] = {
    **FORMULAS,
    "rsqrt": lambda x: 1 / x.of("sqrt"),
    "exp2": lambda x: 2**x,
    "exp10": lambda x: 10**x,
    "round": lambda x: Term(ew.round_to_even(x.node)),
    "trunc": lambda x: x.of("floor").unless(x < 0, x.of("ceil")),
    "copysign": lambda a, b: abs(a).unless(has_sign(b), -abs(a)),
    "fma": lambda a, b, c: a * b + c,
}

FUNCTIONS: dict[str, Callable[..., Node]] = {
    **{name: partial(ew.unary, name) for name in ew.UNARY},
    **{name: partial(ew.binary, name) for name in ew.BINARY},
    **{name: partial(_in_full_precision, formula) for name, formula in _FORMULAS.items()},
    "divide": _divide,
    "fmod": _fmod,
    "pow": _power,
    "isnan": ew.is_nan,
    "isinf": lambda x: ew.compare("equal", ew.unary("abs", x), math.inf),
    "isfinite": lambda x: ew.binary("less", ew.unary("abs", x), literal_like(math.inf, x)),
    "likely": lambda x: x,
}
