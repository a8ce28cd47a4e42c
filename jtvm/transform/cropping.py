"""Transforms that cut and resize. A size is `(height, width)`, or one number for a square."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import Any

from PIL import Image

from jtvm.errors import ArgumentError, ShapeError
from jtvm.transform.arguments import (
    BILINEAR,
    Filter,
    Size,
    Transform,
    bounds,
    height_and_width,
    positive_bounds,
    resampling,
)
from jtvm.transform.converting import as_image
from jtvm.transform.function_pil import center_crop, crop, crop_and_resize, hflip, resize, vflip
from jtvm.var.arguments import integers

_ATTEMPTS = 10


class _Sized(Transform):
    def __init__(self, size: Size) -> None:
        self.size = height_and_width(size)

    def _slack(self, image: Image.Image) -> tuple[int, int]:
        """How far down and to the right the crop can lie."""
        down, right = image.height - self.size[0], image.width - self.size[1]
        if min(down, right) < 0:
            raise ShapeError(
                f"{type(self).__name__}: the size {self.size} does not fit an image of height "
                f"{image.height} and width {image.width}"
            )
        return down, right


class Resize(_Sized):
    """Resize to `(height, width)`. One number gives a square."""

    def __init__(
        self, size: Size, mode: Filter = BILINEAR, *, interpolation: Filter | None = None
    ) -> None:
        super().__init__(size)
        self.mode = resampling(mode if interpolation is None else interpolation)

    def __call__(self, img: Any) -> Image.Image:
        return resize(img, self.size, self.mode)


class Crop(Transform):
    """`crop` as a transform."""

    def __init__(self, top: int, left: int, height: int, width: int) -> None:
        self.top, self.left, self.height, self.width = top, left, height, width

    def __call__(self, img: Any) -> Image.Image:
        return crop(img, self.top, self.left, self.height, self.width)


class CenterCrop(_Sized):
    """The middle of the image. An odd margin's half is rounded toward zero."""

    def __call__(self, img: Any) -> Image.Image:
        image, (height, width) = as_image(img), self.size
        top, left = int((image.height - height) / 2), int((image.width - width) / 2)
        return crop(image, top, left, height, width)


class RandomCrop(_Sized):
    """`padding` is a black border that is added first: one width, or `(sides, top and bottom)`."""

    def __init__(self, size: Size, padding: Size | None = None) -> None:
        super().__init__(size)
        self.padding = integers(padding or 0, "padding")
        if len(self.padding) not in (1, 2) or min(self.padding) < 0:
            raise ArgumentError(f"padding is one or two widths of at least 0, not {padding!r}")

    def __call__(self, img: Any) -> Image.Image:
        image = as_image(img)
        if any(self.padding):
            side, top = self.padding[0], self.padding[-1]
            image = crop(image, -top, -side, image.height + 2 * top, image.width + 2 * side)
        down, right = self._slack(image)
        return crop(image, random.randint(0, down), random.randint(0, right), *self.size)


class RandomResizedCrop(_Sized):
    """Resizes a part with a share of the area in `scale`, and width over height in `ratio`."""

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Filter = BILINEAR,
    ) -> None:
        super().__init__(size)
        self.scale, self.ratio = bounds(scale, "scale", 0), positive_bounds(ratio, "ratio")
        self.interpolation = resampling(interpolation)

    @staticmethod
    def get_params(
        img: Image.Image, scale: Sequence[float], ratio: Sequence[float]
    ) -> tuple[int, int, int, int]:
        """The top, left, height and width of a part."""
        for _ in range(_ATTEMPTS):
            side = math.sqrt(img.height * img.width * random.uniform(*scale))
            stretch = math.sqrt(ratio[0] * (ratio[1] / ratio[0]) ** random.random())
            height, width = round(side / stretch), round(side * stretch)
            down, right = img.height - height, img.width - width
            if min(height, width) > 0 and min(down, right) >= 0:
                return random.randint(0, down), random.randint(0, right), height, width
        # The largest central part that has an allowed ratio.
        height = max(min(img.height, round(img.width / ratio[0])), 1)
        width = max(min(img.width, round(img.height * ratio[1])), 1)
        return (img.height - height) // 2, (img.width - width) // 2, height, width

    def __call__(self, img: Any) -> Image.Image:
        image = as_image(img)
        part = self.get_params(image, self.scale, self.ratio)
        return crop_and_resize(image, *part, self.size, self.interpolation)


RandomCropAndResize = RandomSizedCrop = RandomResizedCrop


class FiveCrop(_Sized):
    """The top left, top right, bottom left and bottom right corners, and the centre."""

    def __call__(self, img: Any) -> tuple[Image.Image, ...]:
        image = as_image(img)
        down, right = self._slack(image)
        corners = [crop(image, top, left, *self.size) for top in (0, down) for left in (0, right)]
        return (*corners, center_crop(image, self.size))


class TenCrop(FiveCrop):
    """The five crops of the image, and then those of its mirror image."""

    def __init__(self, size: Size, vertical_flip: bool = False) -> None:
        super().__init__(size)
        self.vertical_flip = vertical_flip

    def __call__(self, img: Any) -> tuple[Image.Image, ...]:
        mirrored = vflip(img) if self.vertical_flip else hflip(img)
        return super().__call__(img) + super().__call__(mirrored)
