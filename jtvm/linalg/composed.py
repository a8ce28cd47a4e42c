"""Powers, triangular systems and least squares, which are made of the other routines."""

from __future__ import annotations

from typing import NamedTuple

from jtvm import ops
from jtvm.errors import ShapeError
from jtvm.linalg.factors import svdvals
from jtvm.linalg.lapack import floats, matrices
from jtvm.linalg.systems import inv, pinv, solve
from jtvm.ops import t
from jtvm.ops.initial.fresh import eye
from jtvm.var import Var
from jtvm.var.arguments import broadcast_shapes, integer
from jtvm.var.operands import Operand, placement_of
from jtvm.var.promotion import working_float


def _identity_like(x: Var) -> Var:
    return ops.broadcast(eye(x.shape[-1], x.dtype, placement_of(x)), tuple(x.shape))


def matrix_power(x: Operand, n: int) -> Var:
    """The product of `n` times `x`, or of `-n` times its inverse."""
    var = matrices("matrix_power", x, is_square=True)[0]
    count = integer(n, "linalg.matrix_power: n")
    if count == 0:
        return _identity_like(var)
    power = base = var.clone() if count > 0 else inv(var)
    for bit in f"{abs(count):b}"[1:]:
        power = power @ power @ base if bit == "1" else power @ power
    return power


def solve_triangular(
    a: Operand, b: Operand, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Var:
    """The `x` of `a @ x = b`, or of `x @ a = b` if not `left`. It reads one triangle of `a`."""
    square, batch, size, _ = matrices("solve_triangular", a, is_square=True)
    given = floats("solve_triangular", b, square)
    right, others, rows, columns = matrices("solve_triangular", given)
    if (rows if left else columns) != size:
        raise ShapeError(
            f"linalg.solve_triangular: b {list(right.shape)} does not fit a {list(square.shape)}"
        )
    skipped = int(unitriangular)
    triangle = ops.triu(square, skipped) if upper else ops.tril(square, -skipped)
    if unitriangular:
        triangle = triangle + _identity_like(square)
    # With all its axes, `solve` cannot take it for vectors.
    whole = broadcast_shapes("linalg.solve_triangular", batch, others)
    right = ops.broadcast(right, (*whole, rows, columns))
    return solve(triangle, right) if left else t(solve(t(triangle), t(right)))


class LeastSquares(NamedTuple):
    """`residuals` has the squared error of each column, and is empty unless `a` is tall."""

    solution: Var
    residuals: Var
    rank: Var
    singular_values: Var


def lstsq(a: Operand, b: Operand) -> LeastSquares:
    """The shortest `x` that brings `a @ x` nearest to `b`, which may be vectors as in `solve`."""
    left, batch, rows, columns = matrices("lstsq", a)
    given = floats("lstsq", b, left)
    is_vector = given.ndim == 1 or tuple(given.shape) == (*batch, rows)
    right = ops.unsqueeze(given, -1) if is_vector else given
    if right.shape[-2] != rows:
        raise ShapeError(f"linalg.lstsq: b {list(given.shape)} does not fit a {list(left.shape)}")
    x, values = pinv(left) @ right, svdvals(left)
    errors = left @ x - right
    residuals = ops.sum(errors * errors, -2)
    least = values[..., :1] * float(ops.finfo(working_float(str(left.dtype))).eps)
    return LeastSquares(
        ops.squeeze(x, -1) if is_vector else x,
        residuals if rows > columns else ops.flatten(residuals)[:0],
        ops.sum(values > least * max(rows, columns), -1),
        values,
    )
