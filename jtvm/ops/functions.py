"""The elementwise functions of one operand."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from jtvm.errors import ArgumentError, DTypeError
from jtvm.graph import elementwise as ew
from jtvm.graph.node import Node, apply
from jtvm.graph.sources import literal_like
from jtvm.ir.dtypes import FLOATS
from jtvm.ops.creation import cast
from jtvm.var.handle import part_by_part, wrap
from jtvm.var.operands import Operand, as_node
from jtvm.var.promotion import find_dtype, float_for, working_float

if TYPE_CHECKING:
    from jtvm.var.variable import Var

_ROUNDINGS = ("floor", "ceil", "round")


def _of_floats(name: str, x: Node) -> Node:
    return ew.unary(name, x if x.dtype in FLOATS else ew.cast(x, float_for(x.dtype)))


def _rounded(name: str, x: Node) -> Node:
    return ew.unary(name if x.dtype in FLOATS else "copy", x)


def _rounded_to_int(name: str, x: Node) -> Node:
    return ew.cast(_rounded(name, x), "int32" if x.dtype in FLOATS else x.dtype)


def _keeping_bools(name: str, x: Node) -> Node:
    return ew.unary("copy" if x.dtype == "bool" else name, x)


def _exp(x: Node) -> Node:
    return ew.unary("exp", ew.cast(x, working_float(x.dtype)))


def _sqr(x: Node) -> Node:
    return ew.unary("copy", x) if x.dtype == "bool" else ew.mul(x, x)


def _rsqrt(x: Node) -> Node:
    return ew.reciprocal(_of_floats("sqrt", x))


def _reciprocal(x: Node) -> Node:
    return ew.reciprocal(ew.cast(x, float_for(x.dtype)))


def _truncated(x: Node) -> Node:
    if x.dtype not in FLOATS:
        return ew.unary("copy", x)
    return ew.select(ew.compare("less", x, 0), ew.unary("ceil", x), ew.unary("floor", x))


def _logical_not(x: Node) -> Node:
    return ew.unary("logical_not", ew.cast(x, "bool"))


def _bitwise_not(x: Node) -> Node:
    return ew.unary("logical_not" if x.dtype == "bool" else "bitwise_not", x)


def _beside_infinity(comparison: str, of_integers: bool, x: Node) -> Node:
    if x.dtype not in FLOATS:
        return literal_like(of_integers, ew.cast(x, "bool"))
    return ew.compare(comparison, ew.unary("abs", x), math.inf)


_BUILDERS: dict[str, Callable[[Node], Node]] = {
    **{name: partial(_of_floats, name) for name, op in ew.UNARY.items() if op.takes == FLOATS},
    **{name: partial(_rounded, name) for name in _ROUNDINGS},
    **{f"{name}_int": partial(_rounded_to_int, name) for name in _ROUNDINGS},
    **{name: partial(_keeping_bools, name) for name in ("abs", "relu")},
    "negative": ew.neg,
    "exp": _exp,
    "sqr": _sqr,
    "rsqrt": _rsqrt,
    "reciprocal": _reciprocal,
    "trunc": _truncated,
    "logical_not": _logical_not,
    "bitwise_not": _bitwise_not,
    "isnan": ew.is_nan,
    "isinf": partial(_beside_infinity, "equal", False),
    "isfinite": partial(_beside_infinity, "less", True),
}


def unary(x: Operand, op: str) -> Var:
    """The elementwise function of that name. The name of a dtype casts."""
    if isinstance(op, str) and op in _BUILDERS:
        return wrap(_BUILDERS[op](as_node(x)))
    if find_dtype(op) is None:
        raise ArgumentError(f"{op!r} is not a unary operator; those are {', '.join(_BUILDERS)}")
    return cast(x, op)


def _function(name: str) -> Callable[[Operand], Var]:
    build = _BUILDERS[name]
    # For these dtypes every builder comes down to the operator of its name, if there is one.
    op = ew.UNARY.get(name)
    direct = op.takes & {"float32", "float64"} if op else ()

    def function(x: Operand) -> Var:
        try:
            node = as_node(x)
        except DTypeError as error:
            return part_by_part(error, function, x)
        if op and node.dtype in direct:
            return wrap(apply(op, (node,), node.shape, node.dtype))
        return wrap(build(node))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Elementwise `{name}`."
    return function


abs = _function("abs")
negative = _function("negative")
logical_not = _function("logical_not")
bitwise_not = _function("bitwise_not")
exp = _function("exp")
log = _function("log")
sqrt = _function("sqrt")
rsqrt = _function("rsqrt")
sqr = _function("sqr")
reciprocal = _function("reciprocal")
trunc = _function("trunc")
sigmoid = _function("sigmoid")
erf = _function("erf")
sin = _function("sin")
cos = _function("cos")
tan = _function("tan")
sinh = _function("sinh")
cosh = _function("cosh")
tanh = _function("tanh")
asin = _function("asin")
acos = _function("acos")
atan = _function("atan")
asinh = _function("asinh")
acosh = _function("acosh")
atanh = _function("atanh")
floor = _function("floor")
ceil = _function("ceil")
round = _function("round")
floor_int = _function("floor_int")
ceil_int = _function("ceil_int")
round_int = _function("round_int")
isnan = _function("isnan")
isinf = _function("isinf")
isfinite = _function("isfinite")
