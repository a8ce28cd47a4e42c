"""Reductions along axes.

Each takes its axes as an int, a list or a tuple, by position or as `dim`, `dims` or `axis`; none
or `[]` means all. `keepdims`, or `keepdim`, keeps them with size one. With `dtype`, the input
and the result are cast to it.
"""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple

from jtvm.errors import ArgumentError
from jtvm.graph import elementwise as ew
from jtvm.graph import shapes, sources
from jtvm.graph.node import Node
from jtvm.graph.sources import OP_CACHE_SIZE, literal_like
from jtvm.ir import expr
from jtvm.ir.dtypes import FLOATS, Shape
from jtvm.ops.arithmetic import operator_name
from jtvm.var.arguments import Ints, as_axis, distinct_axes, integers
from jtvm.var.handle import wrap
from jtvm.var.operands import Operand, as_node, as_number
from jtvm.var.promotion import (
    DTypeLike,
    dtype_name,
    float_for,
    index_dtype,
    total_dtype,
    working_float,
)

if TYPE_CHECKING:
    from jtvm.var.variable import Var


class Fold(NamedTuple):
    """Which axes go, the shape that is left, and how many elements make one of the result."""

    axes: tuple[int, ...]
    shape: Shape
    length: int
    is_full: bool


@lru_cache(OP_CACHE_SIZE)
def _fold_of(name: str, source: Shape, dims: tuple[int, ...], keep: bool) -> Fold:
    axes = tuple(sorted(distinct_axes(name, dims, source)) if dims else range(len(source)))
    kept = tuple(1 if n in axes else extent for n, extent in enumerate(source))
    shape = kept if keep else shapes.without(source, axes) or (1,)
    return Fold(axes, shape, math.prod(source[n] for n in axes), len(axes) == len(source))


def _fold(
    name: str, x: Node, keep: bool, dim: Ints | None, dims: Ints | None, axis: Ints | None
) -> Fold:
    if dims is not None or axis is not None:
        given = [spelling for spelling in (dim, dims, axis) if spelling is not None]
        if len(given) > 1:
            raise ArgumentError(f"{name}: give the axes once, not as {given[0]} and {given[1]}")
        dim = given[0]
    axes = () if dim is None else integers(dim, f"{name}: the axes")
    return _fold_of(name, x.shape, axes, bool(keep))


def _combined(combine: str, x: Node, fold: Fold) -> Node:
    if combine.startswith("logical_"):
        x = ew.cast(x, "bool")
    elif combine in ("add", "multiply"):
        x = ew.cast(x, total_dtype(x.dtype, fold.length))
    return shapes.reduce(combine, x, fold.axes, fold.shape)


def _sum_over(x: Node, fold: Fold, divisor: float) -> Node:
    total = shapes.reduce("add", x, fold.axes, fold.shape)
    return ew.div(total, literal_like(float(divisor), total))


def _mean(x: Node, fold: Fold) -> Node:
    wide = ew.cast(x, working_float(x.dtype))
    return ew.cast(_sum_over(wide, fold, fold.length), float_for(x.dtype))


def _variance(x: Node, fold: Fold, unbiased: bool, correction: float | None) -> Node:
    """In working precision, and in two passes: data far from zero keeps its digits."""
    if correction is not None and as_number(correction) is None:
        raise ArgumentError(f"a variance's correction is a number, not {correction!r}")
    wide = ew.cast(x, working_float(x.dtype))
    center = shapes.broadcast(_sum_over(wide, fold, fold.length), x.shape, fold.axes)
    deviation = ew.sub(wide, center)
    divisor = builtins.max(fold.length - (bool(unbiased) if correction is None else correction), 0)
    return _sum_over(ew.mul(deviation, deviation), fold, divisor)


def reduction_of(name: str, build: Callable[[Node, Fold], Node], doc: str) -> Callable[..., Var]:
    def reduction(
        x: Operand,
        dim: Ints | None = None,
        keepdims: bool = False,
        *,
        dims: Ints | None = None,
        axis: Ints | None = None,
        keepdim: bool = False,
        dtype: DTypeLike = None,
    ) -> Var:
        node = as_node(x)
        fold = _fold(name, node, keepdims or keepdim, dim, dims, axis)
        if dtype is None:
            return wrap(build(node, fold), fold.is_full)
        wanted = dtype_name(dtype)
        return wrap(ew.cast(build(ew.cast(node, wanted), fold), wanted), fold.is_full)

    reduction.__name__ = reduction.__qualname__ = name
    reduction.__doc__ = doc
    return reduction


def _folding(name: str, combine: str, doc: str = "") -> Callable[..., Var]:
    return reduction_of(name, partial(_combined, combine), doc or f"Fold axes with `{combine}`.")


sum = _folding(
    "sum", "add", "The sum. Bools and narrow integers sum in int32, or 2**31 of them in int64."
)
prod = _folding("prod", "multiply", "The product, in the dtype that `sum` would have.")
max = _folding("max", "maximum", "The largest values, without indices. NaN propagates.")
min = _folding("min", "minimum", "The smallest values, without indices. NaN propagates.")
all = _folding("all", "logical_and", "Whether no element is zero.")
any = _folding("any", "logical_or", "Whether some element is not zero.")
reduce_logical_xor = _folding("reduce_logical_xor", "logical_xor")
reduce_bitwise_and = _folding("reduce_bitwise_and", "bitwise_and")
reduce_bitwise_or = _folding("reduce_bitwise_or", "bitwise_or")
reduce_bitwise_xor = _folding("reduce_bitwise_xor", "bitwise_xor")
mean = reduction_of("mean", _mean, "The mean, which is a float. That of no elements is NaN.")


def reduce(
    x: Operand,
    op: str,
    dim: Ints | None = None,
    keepdims: bool = False,
    *,
    dims: Ints | None = None,
    axis: Ints | None = None,
    keepdim: bool = False,
) -> Var:
    """Fold axes with the binary operator of that name, or with `mean`."""
    node = as_node(x)
    fold = _fold("reduce", node, keepdims or keepdim, dim, dims, axis)
    result = _mean(node, fold) if op == "mean" else _combined(operator_name(op), node, fold)
    return wrap(result, fold.is_full)


def var(
    x: Operand,
    dim: Ints | None = None,
    dims: Ints | None = None,
    unbiased: bool = False,
    keepdims: bool = False,
    *,
    axis: Ints | None = None,
    keepdim: bool = False,
    correction: float | None = None,
) -> Var:
    """The variance, which is biased by default. `keepdims` comes last here, as in Jittor."""
    node = as_node(x)
    fold = _fold("var", node, keepdims or keepdim, dim, dims, axis)
    return wrap(
        ew.cast(_variance(node, fold, unbiased, correction), float_for(node.dtype)), fold.is_full
    )


def std(
    x: Operand,
    dim: Ints | None = None,
    keepdims: bool = False,
    *,
    unbiased: bool = True,
    dims: Ints | None = None,
    axis: Ints | None = None,
    keepdim: bool = False,
    correction: float | None = None,
) -> Var:
    """The standard deviation, which is unbiased by default. Where it is 0, so is its gradient."""
    node = as_node(x)
    fold = _fold("std", node, keepdims or keepdim, dim, dims, axis)
    variance = _variance(node, fold, unbiased, correction)
    is_flat = ew.compare("equal", variance, 0)
    root = ew.unary("sqrt", ew.one_where(is_flat, variance))
    return wrap(ew.cast(ew.masked_out(is_flat, root), float_for(node.dtype)), fold.is_full)


def norm(
    x: Operand,
    p: float = 2,
    dim: Ints | None = -1,
    keepdims: bool = False,
    eps: float = 1e-30,
    keepdim: bool = False,
) -> Var:
    """The `p`-norm. A sum of squares counts as at least `eps`, so zeros have a gradient."""
    if as_number(p) is None or not p >= 0:
        raise ArgumentError(
            f"norm: p is a number from 0 to infinity, not {p!r}; norm(2, None) is Frobenius's"
        )
    node = as_node(x)
    fold = _fold("norm", node, keepdims or keepdim, dim, None, None)
    wide = ew.cast(node, working_float(node.dtype))
    if p == 2:
        total = _combined("add", ew.mul(wide, wide), fold)
        total = ew.unary("sqrt", ew.binary("maximum", total, literal_like(float(eps), total)))
    else:
        total = _other_norm(ew.unary("abs", wide), float(p), fold)
    return wrap(ew.cast(total, float_for(node.dtype)), fold.is_full)


def _other_norm(sizes: Node, p: float, fold: Fold) -> Node:
    if p == 0:
        return _combined("add", ew.cast(ew.compare("not_equal", sizes, 0), sizes.dtype), fold)
    if p in (1, math.inf):
        return _combined("add" if p == 1 else "maximum", sizes, fold)
    return _power(_combined("add", _power(sizes, p), fold), 1 / p)


def _power(x: Node, exponent: float) -> Node:
    """Its gradient at zero is zero, whatever the exponent."""
    is_zero = ew.compare("equal", x, 0)
    base = ew.one_where(is_zero, x)
    result = ew.power(base, exponent) or ew.binary("pow", base, literal_like(exponent, x))
    return ew.masked_out(is_zero, result)


def _first_best(name: str, combine: str, x: Node, dim: int | None, keep: bool) -> tuple[Var, Var]:
    dims = () if dim is None else (as_axis(name, dim, x.shape),)
    fold = _fold_of(name, x.shape, dims, bool(keep))
    best = shapes.reduce(combine, x, fold.axes, fold.shape)
    is_best = ew.binary("equal", x, shapes.broadcast(best, x.shape, fold.axes))
    if x.dtype in FLOATS:
        is_best = ew.binary("logical_or", is_best, ew.is_nan(x))
    positions = sources.index(_position(x.shape, fold.axes), x.shape, index_dtype(fold.length))
    candidates = ew.select(is_best, positions, literal_like(fold.length, positions))
    return wrap(shapes.reduce("minimum", candidates, fold.axes, fold.shape)), wrap(best)


@lru_cache(OP_CACHE_SIZE)
def _position(shape: Shape, axes: tuple[int, ...]) -> expr.Expr:
    return expr.position_among(axes, shape)


def argmax(
    x: Operand,
    dim: int | None = None,
    keepdims: bool = False,
    *,
    axis: int | None = None,
    keepdim: bool = False,
) -> tuple[Var, Var]:
    """`(indices, values)` of the first NaN or else the first maximum; flat without an axis."""
    along = axis if dim is None else dim
    return _first_best("argmax", "maximum", as_node(x), along, keepdims or keepdim)


def argmin(
    x: Operand,
    dim: int | None = None,
    keepdims: bool = False,
    *,
    axis: int | None = None,
    keepdim: bool = False,
) -> tuple[Var, Var]:
    """`(indices, values)` of the first NaN or else the first minimum; flat without an axis."""
    along = axis if dim is None else dim
    return _first_best("argmin", "minimum", as_node(x), along, keepdims or keepdim)


def arg_reduce(x: Operand, op: str, dim: int, keepdims: bool = False) -> tuple[Var, Var]:
    """`argmax` if `op` is `"max"`, and `argmin` if it is `"min"`."""
    if op not in ("max", "maximum", "min", "minimum"):
        raise ArgumentError(f'arg_reduce: op is "max" or "min", not {op!r}')
    return _first_best("arg_reduce", operator_name(op), as_node(x), dim, keepdims)
