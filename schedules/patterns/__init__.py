"""Finds the matrix products and convolutions in kernels, by structure alone. It needs no TVM."""

from __future__ import annotations

from functools import lru_cache

from jtvm.ir.kernel import Kernel
from jtvm.schedules.patterns.convolution import find_convolution
from jtvm.schedules.patterns.matmul import find_matmul
from jtvm.schedules.patterns.operations import Convolution, Match
from jtvm.schedules.patterns.terms import terms_of

__all__ = ["convolution_of", "match_of", "matmul_of"]


@lru_cache(1024)
def _matches(kernel: Kernel) -> tuple[Match | None, Match | None]:
    for terms in terms_of(kernel):
        convolution = find_convolution(terms)
        operation = convolution and convolution.operation
        is_matmul_too = not isinstance(operation, Convolution) or operation.is_one_matmul
        matmul = find_matmul(terms) if is_matmul_too else None
        if matmul or convolution:
            return matmul, convolution
    return None, None


def matmul_of(kernel: Kernel) -> Match | None:
    """A product of two matrices. Neither a batch of them nor one with a vector counts."""
    return _matches(kernel)[0] if kernel.folds else None


def convolution_of(kernel: Kernel) -> Match | None:
    """A convolution of one or two dimensions, or one of its two gradients."""
    return _matches(kernel)[1] if kernel.folds else None


def match_of(kernel: Kernel) -> Match | None:
    """A 1x1 convolution of a single image is both, and runs as the matrix product."""
    return matmul_of(kernel) or convolution_of(kernel)
