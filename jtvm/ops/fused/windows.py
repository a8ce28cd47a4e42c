"""The geometry of a window that slides over an image."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import NamedTuple

from jtvm.errors import ArgumentError, ShapeError
from jtvm.ir.dtypes import Shape
from jtvm.ir.expr import Expr

# What a user gives for height and width: one number for both, or one for each.
Size = int | Sequence[int]
Pair = tuple[int, int]


def pair(name: str, argument: str, size: Size, least: int = 1) -> Pair:
    """`size` as height and width, or an error that names the function and its argument."""
    try:
        both = size if hasattr(size, "__len__") else (size, size)
        height, width = map(operator.index, both)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise ArgumentError(f"{name}: {argument} is one integer or two, not {size!r}") from None
    if height < least or width < least:
        raise ArgumentError(f"{name}: {argument} must be at least {least}, not {size!r}")
    return height, width


def check_images(name: str, shape: Shape) -> None:
    if len(shape) != 4:
        raise ShapeError(f"{name}: the input needs shape [N, C, H, W], not {list(shape)}")


class Window(NamedTuple):
    """Each field is for height and width."""

    size: Pair
    stride: Pair
    padding: Pair
    dilation: Pair

    def span(self, side: int) -> int:
        return self.dilation[side] * (self.size[side] - 1) + 1

    def pixel(self, side: int, place: Expr, offset: Expr | int) -> Expr:
        """The pixel at `offset` in the window at `place`. It may lie in the padding."""
        return place * self.stride[side] + offset * self.dilation[side] - self.padding[side]

    def places(self, name: str, images: Shape, ceil_mode: bool = False) -> Pair:
        """How many windows fit. With `ceil_mode` the last may overhang, if it starts inside."""
        check_images(name, images)
        counts = []
        for side, extent in enumerate(images[2:]):
            stride, padding = self.stride[side], self.padding[side]
            room = extent + 2 * padding - self.span(side)
            count = (room + stride - 1 if ceil_mode else room) // stride + 1
            if ceil_mode and (count - 1) * stride >= extent + padding:
                count -= 1
            counts.append(count)
        if min(counts) < 1:
            raise ShapeError(
                f"{name}: a window of {self.span(0)}x{self.span(1)} is larger than the input of "
                f"shape {list(images)} with padding {self.padding}"
            )
        return counts[0], counts[1]


def window(name: str, size: Size, stride: Size, padding: Size, dilation: Size) -> Window:
    return Window(
        pair(name, "kernel_size", size),
        pair(name, "stride", stride),
        pair(name, "padding", padding, least=0),
        pair(name, "dilation", dilation),
    )
