"""Checks of the transforms' arguments, and what they have in common."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from jtvm.errors import ArgumentError
from jtvm.var.arguments import integers

Size: TypeAlias = int | Sequence[int]
Span: TypeAlias = float | Sequence[float]
Filter: TypeAlias = int | str

BILINEAR, BICUBIC = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC


class Transform:
    """Prints as its settings."""

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"


def height_and_width(size: Any) -> tuple[int, int]:
    sizes = integers(int(size) if isinstance(size, float) else size, "an image's size")
    if len(sizes) not in (1, 2) or min(sizes) < 1:
        raise ArgumentError(f"a size is one positive number, or (height, width), not {size!r}")
    return sizes[0], sizes[-1]


def probability(p: float, name: str = "p") -> float:
    if not 0 <= p <= 1:
        raise ArgumentError(f"{name} must be from 0 to 1, not {p}")
    return p


def bounds(
    pair: Any, name: str, least: float = -math.inf, most: float = math.inf
) -> tuple[float, float]:
    if np.shape(pair) != (2,) or not least <= pair[0] <= pair[1] <= most:
        limits = f" within {least:g} to {most:g}" if least > -math.inf else ""
        raise ArgumentError(f"{name} must be a range (low, high){limits}, not {pair!r}")
    return float(pair[0]), float(pair[1])


def positive_bounds(pair: Any, name: str) -> tuple[float, float]:
    low, high = bounds(pair, name)
    if low <= 0:
        raise ArgumentError(f"{name} must be positive, not {pair!r}")
    return low, high


def around(
    span: Any, name: str, centre: float = 0, least: float = -math.inf, most: float = math.inf
) -> tuple[float, float]:
    """A range, or one number for the distance from `centre`."""
    if np.ndim(span) == 0:
        if not span >= 0:
            raise ArgumentError(f"{name} must not be negative, but it is {span}")
        span = (max(centre - span, least), centre + span)
    return bounds(span, name, least, most)


def resampling(choice: Any) -> Image.Resampling:
    """One of Pillow's filters, by its constant or its name."""
    try:
        if isinstance(choice, str):
            return Image.Resampling[choice.upper()]
        return Image.Resampling(int(choice or 0))
    except (KeyError, ValueError, TypeError):
        names = ", ".join(one.name.lower() for one in Image.Resampling)
        raise ArgumentError(f"{choice!r} is none of Pillow's filters: {names}") from None
