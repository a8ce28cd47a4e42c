"""The functions that older Jittor programs reach through `jt.contrib`."""

from typing import Any

from jtvm.errors import DTypeError
from jtvm.nn import pool
from jtvm.ops import cat, concat, getitem
from jtvm.var import Operand, Var

__all__ = ["argmax_pool", "cat", "concat", "getitem", "setitem"]


def argmax_pool(x: Var, size: int, stride: int, padding: int = 0) -> Var:
    """Max pooling of `[N, C, H, W]`. Despite its name it gives the values."""
    return pool(x, size, "maximum", padding, stride)


def setitem(x: Var, slices: Any, value: Operand) -> Var:
    """`x[slices] = value`, and then `x`. `jt.setitem` leaves `x` alone."""
    if not isinstance(x, Var):
        raise DTypeError(f"contrib.setitem changes a Var, not {type(x).__name__}")
    x[slices] = value
    return x
