"""Transforms that move an image's pixels at random. Angles are in degrees."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageColor

from jtvm.errors import ArgumentError
from jtvm.transform.arguments import (
    BICUBIC,
    Filter,
    Span,
    Transform,
    around,
    bounds,
    positive_bounds,
    probability,
    resampling,
)
from jtvm.transform.converting import as_image
from jtvm.transform.function_pil import hflip, vflip

Corners = list[tuple[int, int]]


def _color(fill: Any, image: Image.Image) -> Any:
    """Pillow would read one number as red."""
    if isinstance(fill, str):
        return ImageColor.getcolor(fill, image.mode)
    bands = len(image.getbands())
    if np.shape(fill) not in ((), (1,), (bands,)):
        raise ArgumentError(f"fill {fill!r} does not fit an image of mode {image.mode}")
    levels = np.broadcast_to(0 if fill is None else fill, bands)
    color = levels.tolist() if image.mode == "F" else levels.astype(int).tolist()
    return color[0] if len(color) == 1 else tuple(color)


class RandomHorizontalFlip(Transform):
    """`hflip`, with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = probability(p)

    def __call__(self, img: Any) -> Image.Image:
        return hflip(img) if random.random() < self.p else as_image(img)


class RandomVerticalFlip(Transform):
    """`vflip`, with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = probability(p)

    def __call__(self, img: Any) -> Image.Image:
        return vflip(img) if random.random() < self.p else as_image(img)


class RandomRotation(Transform):
    """A positive angle turns anticlockwise."""

    def __init__(
        self,
        degrees: Span,
        resample: Filter = False,
        expand: bool = False,
        center: tuple[float, float] | None = None,
        fill: Span | None = None,
        *,
        interpolation: Filter | None = None,
    ) -> None:
        self.degrees = around(degrees, "degrees")
        self.resample = resampling(resample if interpolation is None else interpolation)
        self.expand, self.center, self.fill = expand, center, fill

    @staticmethod
    def get_params(degrees: Sequence[float]) -> float:
        return random.uniform(*degrees)

    def __call__(self, img: Any) -> Image.Image:
        image, angle = as_image(img), self.get_params(self.degrees)
        color = _color(self.fill, image)
        return image.rotate(angle, self.resample, self.expand, self.center, fillcolor=color)


class RandomAffine(Transform):
    """Shears, scales and turns clockwise about the centre, then shifts by a share of the size."""

    def __init__(
        self,
        degrees: Span,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Span | None = None,
        resample: Filter = False,
        fillcolor: Span = 0,
        *,
        interpolation: Filter | None = None,
        fill: Span | None = None,
    ) -> None:
        self.degrees = around(degrees, "degrees")
        if translate is not None and np.shape(translate) != (2,):
            raise ArgumentError(f"translate must be (horizontal, vertical), not {translate!r}")
        shares = (0, 0) if translate is None else translate
        self.translate = tuple(probability(share, "translate") for share in shares)
        self.scale = (1.0, 1.0) if scale is None else positive_bounds(scale, "scale")
        slants: Any = 0 if shear is None else shear
        if np.shape(slants) == (4,):
            self.shear = bounds(slants[:2], "shear") + bounds(slants[2:], "shear")
        else:
            self.shear = (*around(slants, "shear"), 0.0, 0.0)
        self.resample = resampling(resample if interpolation is None else interpolation)
        self.fillcolor = fillcolor if fill is None else fill

    def __call__(self, img: Any) -> Image.Image:
        image = as_image(img)
        angle, along_x, along_y = (
            math.radians(random.uniform(*span))
            for span in (self.degrees, self.shear[:2], self.shear[2:])
        )
        reach = np.multiply(self.translate, image.size)
        shift = [round(random.uniform(-most, most)) for most in reach]
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        forward = turn @ [[1, -math.tan(along_x)], [0, 1]] @ [[1, 0], [-math.tan(along_y), 1]]
        # Pillow asks where each pixel of the result comes from.
        back = np.linalg.inv(forward * random.uniform(*self.scale))
        centre = np.divide(image.size, 2)
        matrix = np.column_stack([back, centre - back @ (centre + shift)]).ravel().tolist()
        color = _color(self.fillcolor, image)
        return image.transform(
            image.size, Image.Transform.AFFINE, matrix, self.resample, fillcolor=color
        )


class RandomPerspective(Transform):
    """Moves each corner inwards, by up to `distortion_scale` of the way to the centre."""

    def __init__(
        self,
        distortion_scale: float = 0.5,
        p: float = 0.5,
        interpolation: Filter = BICUBIC,
        fill: Span = 0,
    ) -> None:
        self.distortion_scale = probability(distortion_scale, "distortion_scale")
        self.p, self.interpolation, self.fill = probability(p), resampling(interpolation), fill

    @staticmethod
    def get_params(width: int, height: int, distortion_scale: float) -> tuple[Corners, Corners]:
        """The corners, clockwise from the top left, and where they go."""

        def inwards(edge: int, size: int) -> int:
            return abs(edge - random.randint(0, int(distortion_scale * (size // 2))))

        corners = [(0, 0), (width - 1, 0), (width - 1, height - 1), (0, height - 1)]
        return corners, [(inwards(x, width), inwards(y, height)) for x, y in corners]

    def __call__(self, img: Any) -> Image.Image:
        image = as_image(img)
        if random.random() >= self.p or min(image.size) < 2:
            return image
        corners = self.get_params(*image.size, self.distortion_scale)
        sources, targets = np.array(corners, float)
        # A source is (A @ target + b) / (g @ target + 1), which is linear in the eight unknowns.
        affine = np.kron(np.eye(2), np.column_stack([targets, np.ones(4)]))
        wanted = sources.T.ravel()
        system = np.hstack([affine, -wanted[:, None] * np.tile(targets, (2, 1))])
        matrix = np.linalg.lstsq(system, wanted)[0].tolist()
        color = _color(self.fill, image)
        return image.transform(
            image.size, Image.Transform.PERSPECTIVE, matrix, self.interpolation, fillcolor=color
        )
