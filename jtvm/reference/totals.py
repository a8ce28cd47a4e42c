"""Bounds on the totals of folds, scans and scatters, whose order of terms is a template's choice.

Each term is turned into a few *tallies*, which NumPy can combine in any order and in any pieces.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jtvm.ir.dtypes import FLOATS
from jtvm.reference.bounds import Bounds
from jtvm.reference.functions import Array

_MONOTONIC = ("maximum", "minimum", "logical_and", "logical_or")


class Tally(NamedTuple):
    function: np.ufunc
    values: Array


class Slack(NamedTuple):
    """How far a total of floats may be off: a share of its terms' magnitudes, and an amount."""

    share: float
    amount: float = 0


def rounding_of(dtype: str) -> float:
    """The largest relative error of one rounding."""
    return {"bfloat16": 2**-8, "float16": 2**-11, "float32": 2**-24}.get(dtype, 2**-53)


def _middle_and_radius(x: Bounds) -> tuple[Array, Array]:
    low = x.low.astype("float64", order="C")
    if x.is_exact:
        return low, np.zeros(())
    radius = (x.high - low) / 2
    return low + radius, radius


def tallies_of(combine: str, term: Bounds) -> list[Tally]:
    function = getattr(np, combine)
    if combine in _MONOTONIC:
        is_inexact = np.asarray(not term.is_exact)
        return [*(Tally(function, end) for end in term), Tally(np.logical_or, is_inexact)]
    if term.low.dtype.kind != "f":
        return [Tally(function, term.low), Tally(np.logical_or, term.doubt())]
    middle, radius = _middle_and_radius(term)
    size = np.abs(middle)
    if combine == "add":
        return [Tally(np.add, part) for part in (middle, size, radius)]
    digits = np.abs(np.log(np.where(size == 0, 1, size)))
    return [Tally(function, middle), Tally(function, size + radius), Tally(np.add, digits)]


def tallies_of_products(a: Bounds, b: Bounds, summed: Sequence[int]) -> list[Array]:
    """Those of `a * b`, added along some axes that both have. The product is never formed."""
    if a.low.dtype.kind != "f":
        doubt = np.logical_or(a.doubt().any(), b.doubt().any())
        return [_contracted(a.low, b.low, summed), np.asarray(doubt)]
    (x, x_radius), (y, y_radius) = map(_middle_and_radius, (a, b))
    total, x, y = _contracted(x, y, summed), np.abs(x), np.abs(y)
    size, radius = _contracted(x, y, summed), np.zeros(())
    if not a.is_exact:
        radius = radius + _contracted(x_radius, y + y_radius, summed)
    if not b.is_exact:
        radius = radius + _contracted(x, y_radius, summed)
    return [total, size, radius]


def _contracted(a: Array, b: Array, summed: Sequence[int]) -> Array:
    """As one batched matrix product. The summed axes stay, with size 1."""
    kept = [n for n in range(a.ndim) if n not in summed]
    batch = [n for n in kept if a.shape[n] == b.shape[n]]
    rows = [n for n in kept if a.shape[n] > b.shape[n]]
    columns = [n for n in kept if a.shape[n] < b.shape[n]]

    def stacked(x: Array, own: list[int], absent: list[int]) -> Array:
        sizes = [math.prod(x.shape[n] for n in axes) for axes in (batch, own, summed)]
        return x.transpose(*batch, *own, *summed, *absent).reshape(sizes)

    product = stacked(a, rows, columns) @ stacked(b, columns, rows).transpose(0, 2, 1)
    order = [*batch, *rows, *columns, *summed]
    shape = [1 if n in summed else max(a.shape[n], b.shape[n]) for n in order]
    return np.asarray(product.reshape(shape).transpose(np.argsort(order)))


def bounds_of(combine: str, tallies: Sequence[Array], dtype: str, slack: Slack) -> Bounds:
    """Any value is right for a total that some order of its terms would make overflow."""
    if combine in _MONOTONIC:
        low, high, is_inexact = tallies
        return Bounds(low, high if is_inexact.any() else low)
    if dtype not in FLOATS:
        total, doubt = tallies
        return Bounds(total, total).unless(doubt)
    limits = np.finfo("float64" if dtype == "float64" else "float32")
    total, size, third = tallies
    if combine == "add":
        radius, is_in_range = third, size + third <= limits.max / 2
    else:
        radius, is_in_range = size - np.abs(total), third < -np.log(limits.tiny)
    error = radius + (size + radius) * slack.share + (slack.amount + float(limits.tiny))
    return Bounds(total - error, total + error).unless(~is_in_range).rounded(dtype)
