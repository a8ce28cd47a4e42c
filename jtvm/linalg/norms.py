"""Norms of vectors and of matrices, with PyTorch's arguments."""

from __future__ import annotations

import math

from jtvm import ops
from jtvm.errors import ArgumentError, ShapeError
from jtvm.linalg.factors import svdvals
from jtvm.linalg.lapack import floats
from jtvm.var import Var
from jtvm.var.arguments import Ints, distinct_axes, integers
from jtvm.var.operands import Operand
from jtvm.var.promotion import working_float

_MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def _axes(name: str, x: Var, dim: Ints | None) -> list[int]:
    """None, like an empty list, means all."""
    given = () if dim is None else integers(dim, f"{name}: dim")
    return list(distinct_axes(name, given, tuple(x.shape)) or range(x.ndim))


def _widened(x: Var) -> Var:
    return x.to(working_float(str(x.dtype)))


def _finished(norms: Var, x: Var, axes: list[int], keepdim: bool) -> Var:
    shape = [1 if n in axes else size for n, size in enumerate(x.shape) if keepdim or n not in axes]
    result = ops.reshape(norms, shape or [1]).to(x.dtype)
    # A sum of the one element marks it as a scalar, as any full reduction is.
    return result if shape else result.sum()


def _of_vectors(x: Var, order: float, axes: list[int]) -> Var:
    if order == -math.inf:
        return ops.min(ops.abs(x), axes, keepdims=True)
    if order < 0:
        is_zero = x == 0
        of_inverses = _of_vectors(1 / ops.ternary(is_zero, 1, x), -order, axes)
        return ops.ternary(is_zero.any(axes, keepdims=True), 0, 1 / of_inverses)
    if order != 2:
        return ops.norm(x, order, axes, True)
    # The norm of zeros is exactly zero, and so is its gradient.
    squares = ops.sum(x * x, axes, keepdims=True)
    return ops.ternary(squares == 0, 0, ops.sqrt(ops.ternary(squares == 0, 1, squares)))


def vector_norm(x: Operand, ord: float = 2, dim: Ints | None = None, keepdim: bool = False) -> Var:
    """`sum(abs(x) ** ord) ** (1 / ord)` over `dim`, or over all. Order 0 counts the nonzeros."""
    var = floats("vector_norm", x)
    if isinstance(ord, str) or math.isnan(ord):
        raise ArgumentError(f"linalg.vector_norm: the order of a vector is a number, not {ord!r}")
    axes = _axes("linalg.vector_norm", var, dim)
    return _finished(_of_vectors(_widened(var), ord, axes), var, axes, keepdim)


def matrix_norm(
    x: Operand, ord: float | str = "fro", dim: Ints = (-2, -1), keepdim: bool = False
) -> Var:
    """`"nuc"` and ±2 are of the singular values, ±1 of the columns' sums, and ±inf of the rows'."""
    var = floats("matrix_norm", x)
    if ord not in _MATRIX_ORDERS:
        raise ArgumentError(f"linalg.matrix_norm: ord is one of {_MATRIX_ORDERS}, not {ord!r}")
    if len(axes := _axes("linalg.matrix_norm", var, dim)) != 2:
        raise ShapeError(f"linalg.matrix_norm takes two axes, not dim={dim}")
    wide = _widened(var)
    if ord == "fro":
        norms = _of_vectors(wide, 2, axes)
    elif ord in ("nuc", 2, -2):
        values = svdvals(ops.permute(wide, [n for n in range(var.ndim) if n not in axes] + axes))
        norms = ops.sum(values, -1) if ord == "nuc" else values[..., 0 if ord == 2 else -1]
    else:
        summed, compared = axes if ord in (1, -1) else axes[::-1]
        norms = _of_vectors(_of_vectors(wide, 1, [summed]), float(ord) * math.inf, [compared])
    return _finished(norms, var, axes, keepdim)


def norm(
    x: Operand, ord: float | str | None = None, dim: Ints | None = None, keepdim: bool = False
) -> Var:
    """`vector_norm` for one axis, and `matrix_norm` for two. With no `ord`, the root of squares."""
    var = floats("norm", x)
    axes = _axes("linalg.norm", var, dim)
    if ord is None:
        return vector_norm(var, 2, axes, keepdim)
    if len(axes) == 2:
        return matrix_norm(var, ord, axes, keepdim)
    if len(axes) != 1 or isinstance(ord, str):
        raise ShapeError(
            f"linalg.norm: ord={ord!r} does not suit the axes {axes} of {list(var.shape)}; a "
            "vector has one axis and a number as its order, and a matrix has two"
        )
    return vector_norm(var, ord, axes, keepdim)
