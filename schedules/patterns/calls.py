"""Reads a kernel as a call of a GPU's libraries, which take more than those of the CPU."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from jtvm.ir.kernel import Kernel
from jtvm.schedules.patterns.convolution import find_convolution
from jtvm.schedules.patterns.operations import TENSORS, Convolution, Match
from jtvm.schedules.patterns.products import Products, find_products
from jtvm.schedules.patterns.terms import Terms, terms_of
from jtvm.schedules.patterns.windows import Limits

# For long lines and filters, as of sound. They are tried last, since they take the longest.
_WIDE_LIMITS = Limits(points=1 << 23, taps=1 << 12)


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


def _is_meant(match: Match) -> bool:
    """For one that is a product of matrices too, as any layer on the last of four axes is."""
    has_patches = all(window.taps > 1 for window in operation_of(match).windows)
    has_filters = dict(match.traits)["WFORMAT"] in ("oihw", "hwio", "oidhw", "dhwio")
    return has_filters and (has_patches or reads_channels_first(match))


@lru_cache(1024)
def call_of(kernel: Kernel) -> Call | None:
    for terms in terms_of(kernel):
        products = find_products(terms)
        convolution = find_convolution(terms) or find_convolution(terms, sides=3)
        if not (products or convolution):
            convolution = find_convolution(terms, limits=_WIDE_LIMITS)
        if products and convolution:
            if not _is_meant(convolution):
                convolution = None
            elif not operation_of(convolution).is_one_matmul:
                products = None
        if products or convolution:
            return Call(terms, products, convolution)
    return None
