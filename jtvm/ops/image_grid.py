"""A batch of images as one picture."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from jtvm.errors import ArgumentError, ShapeError
from jtvm.ops.joining import stack
from jtvm.var.arguments import integer
from jtvm.var.operands import Operand, as_var
from jtvm.var.promotion import working_float

if TYPE_CHECKING:
    from jtvm.var.variable import Var

Range = tuple[float, float] | None


def _normalized(images: Var, bounds: Range, scale_each: bool) -> Var:
    images = images.to(working_float(images._node.dtype))
    if bounds is not None:
        if len(bounds) != 2 or not bounds[0] < bounds[1]:
            raise ArgumentError(f"make_grid: range is a lower and a higher number, not {bounds!r}")
        return (images - bounds[0]) / (bounds[1] - bounds[0])
    axes = [1, 2, 3] if scale_each and images.ndim == 4 else []
    low: Var = images.min(axes, keepdims=True)
    span: Var = images.max(axes, keepdims=True) - low
    return (images - low) / span.masked_fill(span == 0, 1)


def make_grid(
    x: Operand,
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    range: Range = None,
    scale_each: bool = False,
    pad_value: float = 0,
) -> Var:
    """`[N, C, H, W]` as `[C, H', W']`, with `nrow` images in a row. One image keeps its shape.

    `normalize` maps `range`, or else the extremes of the batch or of each image, to 0 and 1.
    """
    images = stack(x) if isinstance(x, list | tuple) else as_var(x)
    per_row, gap = integer(nrow, "make_grid: nrow"), integer(padding, "make_grid: padding")
    if not 2 <= images.ndim <= 4:
        raise ShapeError(f"make_grid takes 2 to 4 axes, not the shape {list(images.shape)}")
    if per_row < 1 or gap < 0:
        raise ArgumentError(f"make_grid: cannot lay out rows of {nrow} with a padding of {padding}")
    if normalize:
        images = _normalized(images, range, scale_each)
    if images.ndim < 4 or len(images) <= 1:
        return images.clone()
    count, channels, height, width = images.shape
    columns, down, across = min(per_row, count), height + gap, width + gap
    shape = [channels, -(-count // columns) * down + gap, columns * across + gap]
    image = f"i1 / {down} * {columns} + i2 / {across}"
    indexes = [image, "i0", f"i1 % {down} - {gap}", f"i2 % {across} - {gap}"]
    return images.reindex(shape, indexes, pad_value)


def save_image(
    x: Operand,
    filepath: Any,
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    range: Range = None,
    scale_each: bool = False,
    pad_value: float = 0,
    format: str | None = None,
) -> None:
    """Write `make_grid` of grey, RGB or RGBA images, with values from 0 to 1, to a path or file."""
    from PIL import Image

    grid = make_grid(x, nrow, padding, normalize, range, scale_each, pad_value)
    channels = 1 if grid.ndim == 2 else grid.shape[-3]
    if channels not in (1, 3, 4) or not grid.numel():
        raise ShapeError(f"save_image takes pixels of 1, 3 or 4 channels, not {list(grid.shape)}")
    levels = (grid.float32() * 255 + 0.5).clamp(0, 255).uint8()
    pixels = levels.reshape(channels, *grid.shape[-2:]).permute(1, 2, 0).numpy()
    Image.fromarray(pixels[..., 0] if channels == 1 else pixels).save(filepath, format=format)
