"""Proves that some loops of a kernel are one dimension of a convolution, by visiting every point.

Padding, padded copies, and the remainders of a strided gradient then need no rules of their own.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jtvm.ir import expr
from jtvm.ir.evaluate import evaluate
from jtvm.ir.expr import Expr
from jtvm.schedules.patterns.operations import Window

Numbers = NDArray[np.int64]


class Limits(NamedTuple):
    """They bound the time that a wrong guess takes, such as that of two loops over channels."""

    points: int = 1 << 20
    taps: int = 127


class Line(NamedTuple):
    """What a dimension adds to an offset: `start + stride * index`."""

    start: int
    stride: int


@dataclass(frozen=True)
class Fit:
    """`lines` has one for each offset of each input. `index` is the result's, in the loops."""

    window: Window
    lines: Mapping[str, Sequence[Line]]
    index: Expr


class _Points:
    """The points of some loops at which the conditions on those loops hold."""

    def __init__(self, extents: Sequence[int], loops: Sequence[int], mask: Sequence[Expr]) -> None:
        position = np.arange(math.prod(extents[n] for n in loops))
        self.count = len(position)
        self._at: dict[int, Numbers] = {}
        for n in loops:
            position, self._at[n] = np.divmod(position, extents[n])
        for condition in (c for c in mask if not c.axes.isdisjoint(loops)):
            holds = self.values(condition) != 0
            self._at = {n: steps[holds] for n, steps in self._at.items()}
            self.count = int(holds.sum())

    def values(self, x: Expr) -> Numbers:
        found = evaluate(x, lambda atom, _: self._at[atom.data[0]])
        return np.broadcast_to(found, self.count)

    def share_of(self, offset: Expr) -> Numbers:
        own = {atom: n for atom, n in offset.terms.items() if not atom.axes.isdisjoint(self._at)}
        return self.values(Expr(own))


def fit_window(
    extents: Sequence[int],
    kept: Sequence[int],
    reduced: Sequence[int],
    offsets: Mapping[str, Sequence[Expr]],
    mask: Sequence[Expr],
    limits: Limits,
) -> Fit | None:
    """`offsets` are those of the loads of two of x, y and w. The third is the result.

    No condition, and no term of an offset, may tie these loops to others.
    """
    sizes = sorted(extents[n] for n in (*kept, *reduced))
    if math.prod(sizes) > limits.points or math.prod(sizes[:-1]) > limits.taps:
        return None
    points = _Points(extents, [*kept, *reduced], mask)
    if not points.count:
        return None
    indices, lines = {}, {}
    for tensor, own in offsets.items():
        if (found := _index_of([points.share_of(offset) for offset in own])) is None:
            return None
        indices[tensor], lines[tensor] = found
    (result,) = set("xyw") - set(offsets)
    position = expr.position_among(kept, extents)
    index = position - int(points.values(position).min())
    indices[result] = points.values(index)
    window = _window_through(indices["x"], indices["y"], indices["w"], limits.points)
    if window is None:
        return None
    # The library itself clears the few pixels behind the last window.
    whole = window._replace(pixels=int(index.high) + 1)
    if result == "x" and not window.after and whole.pixels - window.pixels < window.stride:
        window = whole
    return Fit(window, lines, index)


def _index_of(offsets: list[Numbers]) -> tuple[Numbers, list[Line]] | None:
    """An index from zero, of which every offset is a linear function."""
    moving = next((offset for offset in offsets if np.ptp(offset)), offsets[0])
    distance = moving - moving.min()
    index = distance // max(np.gcd.reduce(distance), 1)
    first, last = index.argmin(), index.argmax()
    lines = [Line(int(x[first]), int((x[last] - x[first]) // max(index[last], 1))) for x in offsets]
    pairs = zip(offsets, lines, strict=True)
    is_linear = all(np.array_equal(x, start + stride * index) for x, (start, stride) in pairs)
    return (index, lines) if is_linear else None


def _window_through(
    pixel: Numbers, place: Numbers, tap: Numbers, most_points: int
) -> Window | None:
    """The window whose meetings of a place and a tap are exactly these, each of them once."""
    centred = np.stack([place - place.mean(), tap - tap.mean()], axis=1)
    slopes = np.linalg.lstsq(centred, pixel - pixel.mean(), rcond=None)[0]
    stride, dilation = (max(round(float(slope)), 1) for slope in slopes)
    before = place * stride + tap * dilation - pixel
    pixels, places, taps = (int(index.max()) + 1 for index in (pixel, place, tap))
    if np.ptp(before) or before[0] < 0 or places * taps > 4 * most_points:
        return None
    met = np.add.outer(np.arange(places) * stride, np.arange(taps) * dilation) - before[0]
    expected = np.flatnonzero((met >= 0) & (met < pixels))
    if not np.array_equal(np.sort(place * taps + tap), expected):
        return None
    return Window(pixels, places, taps, stride, dilation, int(before[0]))
