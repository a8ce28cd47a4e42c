"""Decompositions: Cholesky's, QR, singular values, and the eigenvalues of symmetric matrices."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from jtvm import ops
from jtvm.errors import ArgumentError
from jtvm.linalg.complex_forms import complex_qr, complex_svd
from jtvm.linalg.lapack import NOT_CONVERGED, Routine, matrices
from jtvm.linalg.systems import solve
from jtvm.nn import ComplexNumber
from jtvm.ops import t, tril
from jtvm.ops.host import Backward
from jtvm.var import Var
from jtvm.var.operands import Operand


def cholesky(x: Operand) -> Var:
    """The lower triangular `l` of `x = l @ l.t()`. It reads only the lower triangle."""
    var, batch, size, _ = matrices("cholesky", x, is_square=True)
    return _CHOLESKY([(*batch, size, size)], var)[0]


def _mirrored(x: Var) -> Var:
    """The symmetric matrix with the lower triangle of `x`."""
    return tril(x) + t(tril(x, -1))


def _cholesky_gradient(back: Backward) -> list[Var]:
    upper = t(back.outputs[0])
    return [solve(upper, t(solve(upper, _mirrored(upper @ back.dout)))) * 0.5]


def qr(x: Any) -> tuple[Any, Any]:
    """`q` of `[m, k]` with orthonormal columns, and the upper triangular `r`. `k` is min(m, n)."""
    if isinstance(x, ComplexNumber):
        return complex_qr(x)
    var, batch, rows, columns = matrices("qr", x)
    rank = min(rows, columns)
    q, r = _QR([(*batch, rows, rank), (*batch, rank, columns)], var)
    return q, r


def _qr_gradient(back: Backward) -> list[Var]:
    q, r = back.outputs
    of_q, of_r = (ops.zeros_like(q), back.dout) if back.number else (back.dout, ops.zeros_like(r))
    rank, columns = tuple(r.shape)[-2:]
    if rank == columns:
        return [_tall_qr_gradient(q, r, of_q, of_r)]
    # The first columns alone decide `q`, and the rest of `r` is `q.t() @ rest`.
    rest, of_rest = back.inputs[0][..., rank:], of_r[..., rank:]
    first = _tall_qr_gradient(q, r[..., :rank], of_q + rest @ t(of_rest), of_r[..., :rank])
    return [ops.concat([first, q @ of_rest], -1)]


def _tall_qr_gradient(q: Var, r: Var, of_q: Var, of_r: Var) -> Var:
    return t(solve(r, t(of_q + q @ _mirrored(r @ t(of_r) - t(of_q) @ q))))


def svd(x: Any) -> tuple[Any, Any, Any]:
    """`u`, `s` and `v` of `x = u @ diag(s) @ v`, with min(m, n) values, the largest first."""
    if isinstance(x, ComplexNumber):
        return complex_svd(x)
    var, batch, rows, columns = matrices("svd", x)
    rank = min(rows, columns)
    u, s, v = _SVD([(*batch, rows, rank), (*batch, rank), (*batch, rank, columns)], var)
    return u, s, v


def svdvals(x: Operand) -> Var:
    """The singular values, the largest first."""
    values: Var = svd(matrices("svdvals", x)[0])[1]
    return values


def _as_row(values: Var) -> Var:
    return ops.unsqueeze(values, -2)


def _rotation(vectors: Var, dout: Var, values: Var) -> Var:
    """How much each pair of vectors turns, which is more the closer their values are."""
    overlaps, gaps = t(vectors) @ dout, _as_row(values) - t(_as_row(values))
    # The diagonal would be 0 / 0.
    lower = tril(ops.ones_like(gaps), -1) > 0
    half = ops.ternary(lower, overlaps - t(overlaps), 0) / ops.ternary(lower, gaps, 1)
    return half + t(half)


def _svd_gradient(back: Backward) -> list[Var]:
    u, s, v = back.outputs
    if back.number == 0:
        return [_left_vectors_gradient(u, s, v, back.dout)]
    if back.number == 1:
        return [(u * _as_row(back.dout)) @ v]
    return [t(_left_vectors_gradient(t(v), s, t(u), t(back.dout)))]


def _left_vectors_gradient(u: Var, s: Var, v: Var, dout: Var) -> Var:
    total = u @ (_rotation(u, dout, s * s) * _as_row(s))
    if u.shape[-2] > u.shape[-1]:
        total = total + (dout - u @ (t(u) @ dout)) / _as_row(s)
    return total @ v


def eigh(x: Operand) -> tuple[Var, Var]:
    """The rising eigenvalues, and the eigenvectors as columns. It reads only the lower triangle."""
    var, batch, size, _ = matrices("eigh", x, is_square=True)
    values, vectors = _EIGH([(*batch, size), (*batch, size, size)], var)
    return values, vectors


def eigvalsh(x: Operand, UPLO: str = "L") -> Var:
    """The rising eigenvalues of the symmetric matrix with the lower or upper triangle of `x`."""
    if UPLO not in ("L", "U"):
        raise ArgumentError(f"linalg.eigvalsh: UPLO is 'L' or 'U', not {UPLO!r}")
    var = matrices("eigvalsh", x, is_square=True)[0]
    return eigh(var if UPLO == "L" else t(var))[0]


def _eigh_gradient(back: Backward) -> list[Var]:
    values, vectors = back.outputs
    if back.number == 0:
        return [(vectors * _as_row(back.dout)) @ t(vectors)]
    return [vectors @ (_rotation(vectors, back.dout, values) * 0.5) @ t(vectors)]


_CHOLESKY = Routine(
    "cholesky", np.linalg.cholesky, _cholesky_gradient, "a matrix is not positive definite"
)
_QR = Routine("qr", np.linalg.qr, _qr_gradient, "LAPACK rejected a matrix")
_SVD = Routine("svd", partial(np.linalg.svd, full_matrices=False), _svd_gradient, NOT_CONVERGED)
_EIGH = Routine("eigh", np.linalg.eigh, _eigh_gradient, NOT_CONVERGED)
