"""The geometry of a window that slides over an image of one to three axes."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jtvm.errors import ArgumentError, ShapeError
from jtvm.ir.dtypes import Shape
from jtvm.ir.expr import Expr

# What a user gives for the sides of an image: one number for all, or one for each.
Size = int | Sequence[int]
# It may also be "same" or "valid", in either case.
Padding = Size | str
Sides = tuple[int, ...]
Pair = tuple[int, int]

HOW_MANY = {1: "one integer", 2: "one integer or two", 3: "one integer or three"}
_AXIS_NAMES = {1: "L", 2: "H, W", 3: "D, H, W"}


def sides(name: str, argument: str, size: Size, rank: int, least: int = 1) -> Sides:
    """`size` for each of `rank` sides, or an error that names the function and its argument."""
    # Layers pass what this function gave them, several times in each call.
    if type(size) is tuple and len(size) == rank:
        for n in size:
            if type(n) is not int or n < least:
                break
        else:
            return size
    elif type(size) is int and size >= least:
        return (size,) * rank
    try:
        given = tuple(map(operator.index, size if hasattr(size, "__len__") else (size,)))  # type: ignore[arg-type]
    except TypeError:
        given = ()
    if len(given) not in (1, rank):
        raise ArgumentError(f"{name}: {argument} is {HOW_MANY[rank]}, not {size!r}")
    if min(given) < least:
        raise ArgumentError(f"{name}: {argument} must be at least {least}, not {size!r}")
    return given if len(given) == rank else given * rank


def pair(name: str, argument: str, size: Size, least: int = 1) -> Pair:
    height, width = sides(name, argument, size, 2, least)
    return height, width


def check_images(name: str, shape: Shape, rank: int = 2) -> None:
    if len(shape) != rank + 2:
        raise ShapeError(
            f"{name}: the input needs shape [N, C, {_AXIS_NAMES[rank]}], not {list(shape)}"
        )


def spelled(extents: Iterable[int]) -> str:
    return "x".join(map(str, extents))


class Window(NamedTuple):
    """Each field has a number for each side. `padding` is at the start, `trailing` at the end."""

    size: Sides
    stride: Sides
    padding: Sides
    dilation: Sides
    trailing: Sides

    def span(self, side: int) -> int:
        return self.dilation[side] * (self.size[side] - 1) + 1

    def pixel(self, side: int, place: Expr, offset: Expr | int) -> Expr:
        """The pixel at `offset` in the window at `place`. It may lie in the padding."""
        return place * self.stride[side] + offset * self.dilation[side] - self.padding[side]

    def pixels(self, places: Sequence[Expr], offsets: Sequence[Expr]) -> list[Expr]:
        return [self.pixel(side, *at) for side, at in enumerate(zip(places, offsets, strict=True))]

    def covering_all(self) -> Window:
        """With enough padding at the end that the windows reach every pixel."""
        trailing = (end + step - 1 for end, step in zip(self.trailing, self.stride, strict=True))
        return self._replace(trailing=tuple(trailing))

    def places(self, name: str, images: Shape, ceil_mode: bool = False) -> Sides:
        """How many windows fit. With `ceil_mode` the last may overhang, if it starts inside."""
        check_images(name, images, len(self.size))
        counts = []
        for side, extent in enumerate(images[2:]):
            stride, padding = self.stride[side], self.padding[side]
            room = padding + extent + self.trailing[side] - self.span(side)
            count = (room + stride - 1 if ceil_mode else room) // stride + 1
            if ceil_mode and (count - 1) * stride >= extent + padding:
                count -= 1
            counts.append(count)
        if min(counts) < 1:
            raise ShapeError(
                f"{name}: a window of {spelled(map(self.span, range(len(counts))))} is larger "
                f"than the input of shape {list(images)} with padding {self.padding}"
            )
        return tuple(counts)


def window(
    name: str, size: Size, stride: Size, padding: Padding, dilation: Size, extents: Sides = (1, 1)
) -> Window:
    """The window over an image of these `extents`. Only "same" depends on more than their count."""
    rank = len(extents)
    is_named = isinstance(padding, str)
    margin = sides(name, "padding", 0 if isinstance(padding, str) else padding, rank, least=0)
    sliding = Window(
        sides(name, "kernel_size", size, rank),
        sides(name, "stride", stride, rank),
        margin,
        sides(name, "dilation", dilation, rank),
        margin,
    )
    return _with_named_padding(name, sliding, str(padding), extents) if is_named else sliding


def _with_named_padding(name: str, sliding: Window, padding: str, extents: Sides) -> Window:
    """With "same" there are `ceil(extent / stride)` windows, and an odd pixel goes to the end."""
    if padding.lower() == "valid":
        return sliding
    if padding.lower() != "same":
        raise ArgumentError(f'{name}: padding is integers, "same" or "valid", not {padding!r}')
    totals = [
        max(sliding.span(side) - 1 - (extent - 1) % sliding.stride[side], 0)
        for side, extent in enumerate(extents)
    ]
    return sliding._replace(
        padding=tuple(n // 2 for n in totals), trailing=tuple(n - n // 2 for n in totals)
    )
