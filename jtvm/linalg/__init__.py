"""Linear algebra on LAPACK, for matrices in the last two axes."""

from jtvm.errors import LinAlgError
from jtvm.linalg.complex_forms import complex_eig, complex_qr, complex_svd, eig
from jtvm.linalg.composed import lstsq, matrix_power, solve_triangular
from jtvm.linalg.factors import cholesky, eigh, eigvalsh, qr, svd, svdvals
from jtvm.linalg.norms import matrix_norm, norm, vector_norm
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
    "eigvalsh",
    "einsum",
    "inv",
    "lstsq",
    "matrix_norm",
    "matrix_power",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "vector_norm",
]
