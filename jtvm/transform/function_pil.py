"""Functions from an image to an image. An array or a Var goes through `to_pil_image` first."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance

from jtvm.errors import ArgumentError
from jtvm.transform.arguments import BILINEAR, Filter, Size, height_and_width, resampling
from jtvm.transform.converting import as_image, to_pil_image


def hflip(img: Any) -> Image.Image:
    """Swap left and right."""
    return as_image(img).transpose(Image.Transpose.FLIP_LEFT_RIGHT)


def vflip(img: Any) -> Image.Image:
    """Swap top and bottom."""
    return as_image(img).transpose(Image.Transpose.FLIP_TOP_BOTTOM)


def crop(img: Any, top: int, left: int, height: int, width: int) -> Image.Image:
    """What lies outside the image is black."""
    if min(height, width) < 0:
        raise ArgumentError(f"crop: the height and width cannot be {height} and {width}")
    return as_image(img).crop((left, top, left + width, top + height))


def center_crop(img: Any, output_size: Size) -> Image.Image:
    """The middle of the image. An odd margin's half is rounded to even."""
    image, (height, width) = as_image(img), height_and_width(output_size)
    top, left = round((image.height - height) / 2), round((image.width - width) / 2)
    return crop(image, top, left, height, width)


def resize(img: Any, size: Size, interpolation: Filter = BILINEAR) -> Image.Image:
    """To `(height, width)`. One number is the shorter side, and the proportions stay."""
    image, (height, width) = as_image(img), height_and_width(size)
    if np.size(size) == 1:
        width, height = (round(height * side / min(image.size)) for side in image.size)
    return image.resize((width, height), resampling(interpolation))


def crop_and_resize(
    img: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    interpolation: Filter = BILINEAR,
) -> Image.Image:
    """`crop`, and then `resize`."""
    return resize(crop(img, top, left, height, width), size, interpolation)


def gray_channels(count: int) -> int:
    if count not in (1, 3):
        raise ArgumentError(f"num_output_channels must be 1 or 3, not {count!r}")
    return count


def gray(img: Any, num_output_channels: int = 1) -> Image.Image:
    """The image in shades of gray, with one channel or three equal ones."""
    image = as_image(img)
    if image.mode == "F" and image is not img:
        # An array's floats are 0 to 1, which Pillow would take for nearly black.
        image = to_pil_image(img, "L")
    image = image.convert("L")
    return image if gray_channels(num_output_channels) == 1 else image.convert("RGB")


def _not_negative(factor: float, name: str) -> float:
    if not factor >= 0:
        raise ArgumentError(f"{name} must not be negative, but it is {factor}")
    return factor


def _on_colors(img: Any, change: Callable[[Image.Image], Image.Image]) -> Image.Image:
    """Applies a function of RGB or grey bytes, and leaves transparency as it is."""
    image = as_image(img)
    if image.mode in ("RGB", "L"):
        return change(image)
    if image.mode[0] in "IF":
        raise ArgumentError(f"colours are adjusted in 8 bits, not in an image of mode {image.mode}")
    if image.mode in ("RGBA", "LA"):
        changed = change(image.convert(image.mode[:-1]))
        return Image.merge(image.mode, [*changed.split(), image.getchannel("A")])
    changed = change(image.convert("RGB"))
    return changed if image.mode in ("P", "PA") else changed.convert(image.mode)


def adjust_brightness(img: Any, brightness_factor: float) -> Image.Image:
    """0 gives black, and 1 the same image."""
    factor = _not_negative(brightness_factor, "brightness_factor")
    return _on_colors(img, lambda image: ImageEnhance.Brightness(image).enhance(factor))


def adjust_contrast(img: Any, contrast_factor: float) -> Image.Image:
    """0 gives the mean grey, and 1 the same image."""
    factor = _not_negative(contrast_factor, "contrast_factor")
    return _on_colors(img, lambda image: ImageEnhance.Contrast(image).enhance(factor))


def adjust_saturation(img: Any, saturation_factor: float) -> Image.Image:
    """0 gives shades of grey, and 1 the same image."""
    factor = _not_negative(saturation_factor, "saturation_factor")
    return _on_colors(img, lambda image: ImageEnhance.Color(image).enhance(factor))


def adjust_hue(img: Any, hue_factor: float) -> Image.Image:
    """Turns the colour wheel by that share of a full turn."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ArgumentError(f"hue_factor must be from -0.5 to 0.5, not {hue_factor}")
    image, levels = as_image(img), list(range(256))
    if Image.getmodebase(image.mode) == "L":
        return image
    table = np.roll(levels, -int(hue_factor * 255)).tolist() + levels * 2
    return _on_colors(image, lambda rgb: rgb.convert("HSV").point(table).convert("RGB"))


def adjust_gamma(img: Any, gamma: float, gain: float = 1) -> Image.Image:
    """Each level in 0 to 1 becomes `gain * level**gamma`."""
    curve = gain * np.linspace(0, 1, 256) ** _not_negative(gamma, "gamma")
    # Just under 256, so that all bytes get an equal share, and 1 is still 255.
    table = (curve * 255.999).clip(0, 255).astype(int).tolist()
    return _on_colors(img, lambda image: image.point(table * len(image.getbands())))
