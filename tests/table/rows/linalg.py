import itertools

import numpy as np
import torch

from jtvm import linalg, nn
from tests.table.row import FLOATS, SINGLE_AND_DOUBLE, Row, data


def spread(values):
    """Well conditioned, and with singular values that are far apart."""
    rows, columns = values.shape[-2:]
    return values / 8 + np.eye(rows, columns) * (1 + np.arange(columns))


def symmetric(values):
    return spread((values + values.swapaxes(-1, -2)) / 2)


def matrix(*shape):
    return data(*shape, shaping=spread)


def squared(decompose):
    """The sign of each vector is LAPACK's choice."""
    return lambda x: [part * part for part in decompose(x)]


def triangular(solve):
    return lambda a, b, upper, left, unit: solve(a, b, upper=upper, left=left, unitriangular=unit)


VECTOR_ORDERS = [2, 1, 3, -1.5, np.inf, -np.inf]
MATRIX_ORDERS = ["fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf]
SQUARE = [[matrix(*shape)] for shape in [(2, 3, 3), (3, 3), (1, 1), (0, 3, 3), (0, 0)]]
SYMMETRIC = [[data(*call[0].shape, shaping=symmetric)] for call in SQUARE]
ANY = [[matrix(*shape)] for shape in [(2, 4, 3), (3, 4), (3, 3), (0, 3, 2), (3, 0)]]
SYSTEMS = [
    [matrix(2, 3, 3), data(2, 3, 3)],
    [matrix(2, 3, 3), data(2, 3)],
    [matrix(2, 3, 3), data(3)],
    [matrix(3, 3), data(2, 3, 1)],
    [matrix(3, 3), data(3, 0)],
]

ROWS = [
    Row("linalg_solve", linalg.solve, torch.linalg.solve, SYSTEMS, SINGLE_AND_DOUBLE),
    Row("linalg_inv", linalg.inv, torch.linalg.inv, SQUARE, FLOATS),
    Row("linalg_pinv", linalg.pinv, torch.linalg.pinv, ANY, SINGLE_AND_DOUBLE),
    Row("linalg_det", linalg.det, torch.linalg.det, SQUARE, SINGLE_AND_DOUBLE),
    Row("linalg_slogdet", linalg.slogdet, torch.linalg.slogdet, SQUARE, SINGLE_AND_DOUBLE),
    Row("linalg_cholesky", linalg.cholesky, torch.linalg.cholesky, SYMMETRIC, SINGLE_AND_DOUBLE),
    Row("linalg_qr", linalg.qr, torch.linalg.qr, ANY, SINGLE_AND_DOUBLE),
    Row(
        "linalg_svd",
        squared(linalg.svd),
        squared(lambda x: torch.linalg.svd(x, full_matrices=False)),
        ANY,
        SINGLE_AND_DOUBLE,
    ),
    Row(
        "linalg_eigh",
        squared(linalg.eigh),
        squared(torch.linalg.eigh),
        SYMMETRIC,
        SINGLE_AND_DOUBLE,
    ),
    *(
        Row(
            f"linalg_{name}",
            getattr(linalg, name),
            getattr(torch.linalg, name),
            calls,
            SINGLE_AND_DOUBLE,
        )
        for name, calls in {
            "svdvals": ANY,
            "eigvalsh": [*SYMMETRIC, [matrix(3, 3), "U"]],
            "matrix_power": [[matrix(2, 3, 3), n] for n in (3, 1, 6, -2)],
            "vector_norm": [[data(2, 3, 4), order, (0, 2), True] for order in VECTOR_ORDERS],
            "matrix_norm": [[matrix(3, 4), order] for order in MATRIX_ORDERS],
            "norm": [[data(2, 3, 4)], [data(3, 4), 1, 0], [data(3, 2, 4), 1, (2, 0)], [data(0, 3)]],
        }.items()
    ),
    Row(
        "linalg_solve_triangular",
        triangular(linalg.solve_triangular),
        triangular(torch.linalg.solve_triangular),
        [
            [matrix(3, 3, 3), data(3, 3), *flags]
            for flags in itertools.product([True, False], repeat=3)
        ],
        SINGLE_AND_DOUBLE,
    ),
    Row(
        "linalg_lstsq",
        lambda a, b: linalg.lstsq(a, b).solution,
        lambda a, b: torch.linalg.lstsq(a, b).solution,
        [[matrix(2, 4, 3), data(2, 4, 2)], [matrix(3, 4), data(3)], [matrix(2, 4, 3), data(2, 4)]],
        SINGLE_AND_DOUBLE,
    ),
    Row(
        "linalg_complex_inv",
        lambda a, b: linalg.complex_inv(nn.ComplexNumber(a, b)).value,
        lambda a, b: torch.view_as_real(torch.linalg.inv(torch.complex(a, b))),
        [[matrix(*shape), data(*shape)] for shape in [(2, 3, 3), (1, 1), (0, 3, 3)]],
        SINGLE_AND_DOUBLE,
    ),
]
