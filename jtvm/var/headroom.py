"""A scalar gives no width to a result, but an operator still has to see its whole value."""

from __future__ import annotations

import math

from jtvm.graph import elementwise as ew
from jtvm.graph.node import Node
from jtvm.graph.sources import literal_like
from jtvm.ir.dtypes import INTEGERS, SIGNED, Number
from jtvm.var.operands import Operands
from jtvm.var.promotion import common_dtype

_WITHIN_FLOAT16 = frozenset({"bool", "int8", "uint8", "float16"})
_ORDERING = ("maximum", "minimum", "clamp")
# The operators whose result would differ if an operand were narrowed first.
_NEED_HEADROOM: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(
        INTEGERS, (*_ORDERING, "floor_divide", "mod", "pow", "left_shift", "right_shift")
    ),
    "uint64": _ORDERING,
    "float16": ("add", "subtract", "multiply", "divide", "floor_divide", "mod"),
}


def suits_float16(value: Node | Number) -> bool:
    """Whether it is sure to neither overflow nor lose digits to underflow."""
    if isinstance(value, Node):
        return value.dtype in _WITHIN_FLOAT16
    return not (0 < abs(value) < 2.0**-14 or 65504 < abs(value) < math.inf)


def with_headroom(name: str, operands: Operands) -> Operands:
    """With a dtype to compute in that holds each operand. The caller narrows the result."""
    values, _, dtype = operands
    if name not in _NEED_HEADROOM.get(dtype, ()):
        return operands
    if dtype == "float16":
        return operands if all(map(suits_float16, values)) else operands._replace(dtype="float32")
    if dtype == "uint64":
        # Nothing is wider, and zero is on the same side of every value as a negative scalar.
        return operands._replace(values=list(map(_at_least_zero, values)))
    dtypes = [value.dtype for value in values if isinstance(value, Node)]
    return operands._replace(dtype=common_dtype(dtype, *dtypes))


def _at_least_zero(value: Node | Number) -> Node | Number:
    if isinstance(value, Node) and value.dtype in SIGNED:
        return ew.binary("maximum", value, literal_like(0, value))
    return value
