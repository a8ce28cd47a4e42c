"""Linear algebra on LAPACK, for matrices in the last two axes."""

from jtvm.errors import LinAlgError
from jtvm.linalg.complex_forms import complex_eig, complex_qr, complex_svd, eig
from jtvm.linalg.factors import cholesky, eigh, qr, svd
from jtvm.linalg.systems import complex_inv, det, inv, pinv, slogdet, solve
from jtvm.ops import einsum

__all__ = [
    "LinAlgError",
    "cholesky",
    "complex_eig",
    "complex_inv",
    "complex_qr",
    "complex_svd",
    "det",
    "eig",
    "eigh",
    "einsum",
    "inv",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
]
