"""Decompositions whose results are `ComplexNumber`s. They have no gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jtvm.errors import DTypeError
from jtvm.ir.dtypes import Shape
from jtvm.linalg.lapack import NOT_CONVERGED, Routine, matrices
from jtvm.nn import ComplexNumber


def check_complex(name: str, x: object) -> None:
    if not isinstance(x, ComplexNumber):
        raise DTypeError(f"linalg.{name} takes an nn.ComplexNumber, not a {type(x).__name__}")


def _sizes(name: str, x: ComplexNumber, is_square: bool = False) -> tuple[Shape, int, int]:
    check_complex(name, x)
    return matrices(name, x.real, is_square)[1:]


def _on_pairs(compute: Callable[..., Any], pairs: NDArray[Any]) -> list[NDArray[Any]]:
    results = compute(pairs[..., 0] + 1j * pairs[..., 1])
    return [np.stack([result.real, result.imag], -1) for result in results]


def _decomposed(
    name: str, compute: Callable[..., Any], shapes: Sequence[Shape], x: ComplexNumber
) -> tuple[Any, ...]:
    routine = Routine(name, partial(_on_pairs, compute), None, NOT_CONVERGED)
    outputs = routine([(*shape, 2) for shape in shapes], x.value)
    return tuple(ComplexNumber(output, is_concat_value=True) for output in outputs)


def complex_eig(x: ComplexNumber) -> tuple[ComplexNumber, ComplexNumber]:
    """The eigenvalues, in no order, and the eigenvectors as columns."""
    batch, size, _ = _sizes("complex_eig", x, is_square=True)
    return _decomposed("eig", np.linalg.eig, [(*batch, size), (*batch, size, size)], x)


def eig(x: Any) -> tuple[ComplexNumber, ComplexNumber]:
    """`complex_eig`, for a real matrix too."""
    if not isinstance(x, ComplexNumber):
        x = ComplexNumber(matrices("eig", x, is_square=True)[0])
    return complex_eig(x)


def complex_qr(x: ComplexNumber) -> tuple[ComplexNumber, ComplexNumber]:
    """`qr` of complex matrices. It has no gradient."""
    batch, rows, columns = _sizes("complex_qr", x)
    rank = min(rows, columns)
    shapes = [(*batch, rows, rank), (*batch, rank, columns)]
    return _decomposed("complex_qr", np.linalg.qr, shapes, x)


def complex_svd(x: ComplexNumber) -> tuple[ComplexNumber, ComplexNumber, ComplexNumber]:
    """`svd` of complex matrices. It has no gradient."""
    batch, rows, columns = _sizes("complex_svd", x)
    rank = min(rows, columns)
    shapes = [(*batch, rows, rank), (*batch, rank), (*batch, rank, columns)]
    return _decomposed("complex_svd", partial(np.linalg.svd, full_matrices=False), shapes, x)
