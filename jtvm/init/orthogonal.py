"""Orthogonal initial values."""

from __future__ import annotations

import math

import numpy as np

from jtvm.errors import DTypeError, ShapeError
from jtvm.ops.initial.fresh import gauss
from jtvm.var import Var


def orthogonal_(var: Var, gain: float = 1.0) -> Var:
    """As a matrix of `var.shape[0]` rows, its rows or its columns are orthonormal, times `gain`."""
    if not isinstance(var, Var) or not var.dtype.is_float():
        kind = f"a Var of {var.dtype}" if isinstance(var, Var) else f"a {type(var).__name__}"
        raise DTypeError(f"orthogonal_ fills a float Var, such as layer.weight, not {kind}")
    shape = tuple(var.shape)
    if len(shape) < 2:
        raise ShapeError(f"orthogonal_ needs at least two axes, not shape {list(shape)}")
    rows, columns = shape[0], math.prod(shape[1:])
    noise = gauss((max(rows, columns), min(rows, columns))).numpy()
    q, r = np.linalg.qr(noise.astype("float64"))
    # With LAPACK's own choice of signs, some matrices would be likelier than others.
    q *= np.where(np.diagonal(r) < 0, -gain, gain)
    return var.assign((q.T if rows < columns else q).reshape(shape).astype(var.dtype))
