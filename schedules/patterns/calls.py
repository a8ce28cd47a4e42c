"""Reads a kernel as a call of a GPU's libraries, which take more than those of the CPU."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from jtvm.ir.kernel import Kernel
from jtvm.schedules.patterns.convolution import find_convolution
from jtvm.schedules.patterns.operations import TENSORS, Convolution, Match
from jtvm.schedules.patterns.products import Products, find_products
from jtvm.schedules.patterns.terms import Terms, terms_of

# Enough for minutes of sound in one dimension.
_MOST_POINTS = 1 << 23


class Call(NamedTuple):
    """It has both only for a pointwise convolution of one image, which runs as the product."""

    terms: Terms
    products: Products | None
    convolution: Match | None


def operation_of(match: Match) -> Convolution:
    assert isinstance(match.operation, Convolution)
    return match.operation


def reads_channels_first(match: Match) -> bool:
    """Whether the program has the channels of the first input before its pixels."""
    image = TENSORS[operation_of(match).direction][0]
    return dict(match.traits)[f"{image.upper()}FORMAT"] in ("abcd", "abcde")


@lru_cache(1024)
def call_of(kernel: Kernel) -> Call | None:
    for terms in terms_of(kernel):
        products = find_products(terms)
        readings = (find_convolution(terms, sides, _MOST_POINTS) for sides in (2, 3))
        convolution = next(filter(None, readings), None)
        if products and convolution:
            operation = operation_of(convolution)
            # Any layer on the last of four axes can be read as a convolution.
            if not reads_channels_first(convolution) and any(
                window.taps == 1 for window in operation.windows
            ):
                convolution = None
            elif not operation.is_one_matmul:
                products = None
        if products or convolution:
            return Call(terms, products, convolution)
    return None
