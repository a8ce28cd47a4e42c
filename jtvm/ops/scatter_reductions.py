"""PyTorch's spellings of a `scatter` that folds."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jtvm.errors import ArgumentError, DTypeError
from jtvm.ir.dtypes import FLOATS, identity_of
from jtvm.ops.creation import ones_like
from jtvm.ops.gathering import scatter
from jtvm.ops.in_place import changeable
from jtvm.var.operands import Operand, as_var
from jtvm.var.promotion import total_dtype, working_float

if TYPE_CHECKING:
    from jtvm.var.variable import Var

_COMBINERS = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "maximum", "amin": "minimum"}


def scatter_add(x: Operand, dim: int, index: Operand, src: Operand) -> Var:
    """`scatter` with `reduce="add"`."""
    return scatter(x, dim, index, src, "add")


def scatter_add_(x: Var, dim: int, index: Operand, src: Operand) -> Var:
    """Assign the result of `scatter_add` to `x`, and return `x`."""
    return changeable("scatter_add", x).assign(scatter_add(x, dim, index, src))


def scatter_reduce(
    x: Operand, dim: int, index: Operand, src: Operand, reduce: str, *, include_self: bool = True
) -> Var:
    """`scatter` that folds by "sum", "prod", "mean", "amax" or "amin".

    Without `include_self`, an element that gets values forgets its own.
    """
    if not isinstance(reduce, str) or reduce not in _COMBINERS:
        raise ArgumentError(
            f"scatter_reduce: reduce is one of {', '.join(_COMBINERS)}, not {reduce!r}"
        )
    base, combine = as_var(x), _COMBINERS[reduce]
    dtype = base._node.dtype
    if not include_self:
        base = scatter(base, dim, index, identity_of(combine, dtype))
    if reduce != "mean":
        return scatter(base, dim, index, src, combine)
    if dtype == "bool":
        raise DTypeError("scatter_reduce: bools have no mean; cast them first")
    wide = working_float(dtype) if dtype in FLOATS else total_dtype(dtype)
    totals = scatter_add(base.cast(wide), dim, index, src)
    counts = scatter_add(ones_like(base, "int32") * int(include_self), dim, index, 1)
    divisors = counts.maximum(1).cast(wide)
    return (totals / divisors if dtype in FLOATS else totals // divisors).cast(dtype)


def scatter_reduce_(
    x: Var, dim: int, index: Operand, src: Operand, reduce: str, *, include_self: bool = True
) -> Var:
    """Assign the result of `scatter_reduce` to `x`, and return `x`."""
    target = changeable("scatter_reduce", x)
    return target.assign(scatter_reduce(x, dim, index, src, reduce, include_self=include_self))
