"""Linear systems, inverses and determinants."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jtvm import ops
from jtvm.errors import ShapeError
from jtvm.linalg.complex_forms import check_complex
from jtvm.linalg.lapack import NOT_CONVERGED, Routine, floats, matrices
from jtvm.nn import ComplexNumber
from jtvm.ops import t
from jtvm.ops.host import Backward
from jtvm.var import Var
from jtvm.var.arguments import broadcast_shapes
from jtvm.var.operands import Operand


def solve(a: Operand, b: Operand) -> Var:
    """The `x` of `a @ x = b`. `b` is vectors if it has one axis or the shape `a.shape[:-1]`."""
    left, batch, size, _ = matrices("solve", a, is_square=True)
    right = floats("solve", b, left)
    given = tuple(right.shape)
    is_vector = len(given) == 1 or given == (*batch, size)
    shape = (*given, 1) if is_vector else given
    if shape[-2] != size:
        raise ShapeError(f"linalg.solve: b {list(given)} does not fit a {list(left.shape)}")
    whole = broadcast_shapes("linalg.solve", batch, shape[:-2])
    left = ops.broadcast(left, (*whole, size, size))
    right = ops.broadcast(ops.reshape(right, shape), (*whole, *shape[-2:]))
    (x,) = _SOLVE([tuple(right.shape)], left, right)
    return ops.reshape(x, (*whole, size)) if is_vector else x


def _solve_gradients(back: Backward) -> list[Var | None]:
    of_b = solve(t(back.inputs[0]), back.dout)
    return [-(of_b @ t(back.outputs[0])) if back.wanted[0] else None, of_b]


def inv(x: Any) -> Any:
    """The inverse of a Var or of a `ComplexNumber`."""
    if isinstance(x, ComplexNumber):
        return complex_inv(x)
    var, batch, size, _ = matrices("inv", x, is_square=True)
    return _INV([(*batch, size, size)], var)[0]


def complex_inv(x: ComplexNumber) -> ComplexNumber:
    """By the real matrix of twice the size that acts as `x` does, which gives it a gradient."""
    check_complex("complex_inv", x)
    real, _, size, _ = matrices("inv", x.real, is_square=True)
    rows = [ops.concat([real, -x.imag], -1), ops.concat([x.imag, real], -1)]
    whole = inv(ops.concat(rows, -2))
    return ComplexNumber(whole[..., :size, :size], whole[..., size:, :size])


def _inv_gradient(back: Backward) -> list[Var]:
    transposed = t(back.outputs[0])
    return [-(transposed @ back.dout @ transposed)]


def pinv(x: Operand) -> Var:
    """The pseudo-inverse. Singular values under `max(m, n) * eps` of the largest count as 0."""
    var, batch, rows, columns = matrices("pinv", x)
    return _PINV([(*batch, columns, rows)], var)[0]


def _pseudo_inverse(a: NDArray[Any]) -> NDArray[Any]:
    return np.linalg.pinv(a, max(a.shape[-2:]) * np.finfo(a.dtype).eps)


def _pinv_gradient(back: Backward) -> list[Var]:
    (a,), (p,), g = back.inputs, back.outputs, t(back.dout)
    # The parts of the gradient outside the range of `a`, and outside that of its transpose.
    left, right = g - a @ (p @ g), g - (g @ p) @ a
    return [left @ (p @ t(p)) + t(p) @ (p @ right) - t(p @ g @ p)]


def det(x: Operand) -> Var:
    """The determinants, in the batch's shape. That of one matrix has the shape `[1]`."""
    var, batch, _, _ = matrices("det", x, is_square=True)
    return _DET([batch], var)[0]


def _for_each_matrix(numbers: Var, like: Var) -> Var:
    return ops.reshape(numbers, (*tuple(like.shape)[:-2], 1, 1))


def _det_gradient(back: Backward) -> list[Var]:
    (a,) = back.inputs
    return [_for_each_matrix(back.dout, a) * _COFACTORS([tuple(a.shape)], a)[0]]


def _cofactors(a: NDArray[Any]) -> NDArray[Any]:
    """The gradient of the determinant, which a singular matrix has too."""
    stack = a.reshape(-1, *a.shape[-2:]).astype("float64")
    determinants, result = np.linalg.det(stack), np.empty_like(stack)
    regular = determinants != 0
    inverses = np.linalg.inv(stack[regular])
    result[regular] = determinants[regular, None, None] * inverses.swapaxes(1, 2)
    u, s, vh = np.linalg.svd(stack[~regular])
    others = np.where(np.eye(a.shape[-1], dtype=bool), 1, s[:, None, :]).prod(-1)
    result[~regular] = np.linalg.det(u @ vh)[:, None, None] * (u * others[:, None, :]) @ vh
    return result.reshape(a.shape)


def _cofactors_gradient(back: Backward) -> list[Var]:
    (a,), (cofactors,), g = back.inputs, back.outputs, back.dout
    inverse, total = t(inv(a)), ops.sum(g * cofactors, [-2, -1])
    return [_for_each_matrix(total, a) * inverse - cofactors @ t(g) @ inverse]


def slogdet(x: Operand) -> tuple[Var, Var]:
    """The determinant's sign and the log of its magnitude: 0 and `-inf` for a singular matrix."""
    var, batch, _, _ = matrices("slogdet", x, is_square=True)
    sign, logarithm = _SLOGDET([batch, batch], var)
    return sign, logarithm


def _slogdet_gradient(back: Backward) -> list[Var | None]:
    (a,) = back.inputs
    return [_for_each_matrix(back.dout, a) * t(inv(a)) if back.number else None]


_SOLVE = Routine("solve", np.linalg.solve, _solve_gradients)
_INV = Routine("inv", np.linalg.inv, _inv_gradient)
_PINV = Routine("pinv", _pseudo_inverse, _pinv_gradient, NOT_CONVERGED)
_DET = Routine("det", np.linalg.det, _det_gradient)
_COFACTORS = Routine("det", _cofactors, _cofactors_gradient)
_SLOGDET = Routine("slogdet", np.linalg.slogdet, _slogdet_gradient)
