"""Cuts a kernel's loops into boxes, so that no value takes much memory at a time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence

from jtvm.ir.integers import ceil_div

# A range of each loop.
Box = tuple[range, ...]


def fitting_sides(
    extents: Sequence[int], spans: Collection[frozenset[int]], whole: Collection[int], most: int
) -> list[int]:
    """Sides with which each set of loops has at most `most` points. The `whole` ones stay so."""
    sides = list(extents)
    for span in sorted(spans, key=len):
        cuttable = [n for n in sorted(span) if n not in whole]
        while cuttable and math.prod(sides[n] for n in span) > most:
            longest = max(cuttable, key=sides.__getitem__)
            if sides[longest] == 1:
                break
            sides[longest] = ceil_div(sides[longest], 2)
    return sides


def sides_in_order(extents: Sequence[int], most: int) -> list[int]:
    """Sides with which the boxes come in the row-major order of their points."""
    inner = (math.prod(extents[n + 1 :]) for n in range(len(extents)))
    return [max(most // max(points, 1), 1) for points in inner]


def pieces(box: Box, sides: Sequence[int], loops: Collection[int]) -> Iterator[Box]:
    """The box, cut along those loops."""
    ranges = [
        [span[start : start + side] for start in range(0, len(span), max(side, 1))]
        if n in loops
        else [span]
        for n, (span, side) in enumerate(zip(box, sides, strict=True))
    ]
    return itertools.product(*ranges)
