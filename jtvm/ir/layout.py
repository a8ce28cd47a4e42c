"""Layouts: where in memory the elements of a tensor lie."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from jtvm.ir import expr
from jtvm.ir.dtypes import ITEMSIZE, Shape
from jtvm.ir.expr import Expr

# Every buffer starts on a cache line.
ALIGNMENT = 64


def aligned_bytes(size: int, dtype: str) -> int:
    """The room that `size` elements take, if what follows them is to be aligned too."""
    return -(-size * ITEMSIZE[dtype] // ALIGNMENT) * ALIGNMENT


@dataclass(frozen=True, slots=True)
class Layout:
    """A dense order of elements, as the stride of each digit of the row-major position.

    `digits` holds `(extent, stride)`, most significant first. Channels-last for `[N,C,H,W]` is
    `(N, C*H*W), (C, 1), (H*W, C)`. A layout does not mention the shape, so it holds for every
    reshape of the tensor, and a reshape never has to move memory.
    """

    digits: tuple[tuple[int, int], ...]

    @staticmethod
    def of(digits: Iterable[tuple[int, int]]) -> Layout | None:
        """The canonical layout for these digits. Row-major is None."""
        merged: list[tuple[int, int]] = []
        for extent, stride in digits:
            if merged and merged[-1][1] == extent * stride:
                merged[-1] = (merged[-1][0] * extent, stride)
            elif extent != 1:
                merged.append((extent, stride))
        return Layout(tuple(merged)) if len(merged) > 1 else None

    def with_sizes(self, change: Callable[[int], int]) -> Layout | None:
        return Layout.of((change(extent), change(stride)) for extent, stride in self.digits)

    @property
    def extents(self) -> Shape:
        return tuple(extent for extent, _ in self.digits)

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(stride for _, stride in self.digits)


def offset_of(layout: Layout | None, shape: Shape) -> Expr:
    """The offset in memory of the element at the axes of `shape`."""
    position = expr.flatten(expr.axes_of(shape), shape)
    if layout is None or not math.prod(shape):
        return position
    digits = expr.unflatten(position, layout.extents)
    return expr.weighted_sum(zip(digits, layout.strides, strict=True))
