"""Transforms of an image's colours."""

from __future__ import annotations

import random
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from jtvm.transform import function_pil
from jtvm.transform.arguments import Span, Transform, around, probability
from jtvm.transform.converting import as_image


class Gray(Transform):
    """A float32 array in 0 to 1: `[1, H, W]`, or `[H, W, 3]` for three channels, as in Jittor."""

    def __init__(self, num_output_channels: int = 1) -> None:
        self.num_output_channels = function_pil.gray_channels(num_output_channels)

    def __call__(self, img: Any) -> NDArray[np.float32]:
        pixels = np.asarray(function_pil.gray(img, self.num_output_channels), np.float32)
        levels = pixels / np.float32(255)
        return levels[None] if self.num_output_channels == 1 else levels


class RandomGray(Transform):
    """The image keeps its number of channels."""

    def __init__(self, p: float = 0.1) -> None:
        self.p = probability(p)

    def __call__(self, img: Any) -> Image.Image:
        image = as_image(img)
        if random.random() >= self.p or Image.getmodebase(image.mode) == "L":
            return image
        return function_pil.adjust_saturation(image, 0)


class ColorJitter(Transform):
    """Each factor is drawn from a range, or within a distance of no change. The order is random."""

    def __init__(
        self, brightness: Span = 0, contrast: Span = 0, saturation: Span = 0, hue: Span = 0
    ) -> None:
        self.brightness = around(brightness, "brightness", 1, least=0)
        self.contrast = around(contrast, "contrast", 1, least=0)
        self.saturation = around(saturation, "saturation", 1, least=0)
        self.hue = around(hue, "hue", least=-0.5, most=0.5)

    def __call__(self, img: Any) -> Image.Image:
        image = as_image(img)
        changes = [
            (function_pil.adjust_brightness, self.brightness, 1),
            (function_pil.adjust_contrast, self.contrast, 1),
            (function_pil.adjust_saturation, self.saturation, 1),
            (function_pil.adjust_hue, self.hue, 0),
        ]
        random.shuffle(changes)
        for adjust, span, neutral in changes:
            if span != (neutral, neutral):
                image = adjust(image, random.uniform(*span))
        return image
