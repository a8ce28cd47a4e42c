"""Between PIL images and arrays."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from jtvm.errors import ArgumentError, DTypeError, ShapeError
from jtvm.transform.arguments import Transform
from jtvm.var import Var

_MODES = {2: ("LA",), 3: ("RGB", "YCbCr", "HSV"), 4: ("RGBA", "CMYK", "RGBX")}
_MODE_OF_ONE_CHANNEL = {
    "uint8": "L",
    "int16": "I;16",
    "uint16": "I;16",
    "int32": "I",
    "float32": "F",
}


def _array(pic: Any, caller: str) -> NDArray[Any]:
    if not isinstance(pic, np.ndarray | Var):
        raise DTypeError(f"{caller} takes an image, an array or a Var, not a {type(pic).__name__}")
    if pic.ndim not in (2, 3):
        raise ShapeError(f"{caller} takes 2 or 3 axes, not the shape {list(pic.shape)}")
    return np.asarray(pic)


def to_tensor(pic: Any) -> Any:
    """A NumPy array of `[C, H, W]`, with bytes as float32 in 0 to 1. An array keeps its order."""
    if isinstance(pic, Var):
        return pic
    if isinstance(pic, tuple):
        return np.stack([to_tensor(one) for one in pic])
    if isinstance(pic, Image.Image):
        pixels = np.atleast_3d(np.asarray(pic.convert("L") if pic.mode == "1" else pic))
        array = np.array(pixels.transpose(2, 0, 1), pixels.dtype.newbyteorder("="), order="C")
    else:
        array = _array(pic, "to_tensor")
        array = array[None] if array.ndim == 2 else array
    return array / np.float32(255) if array.dtype == np.uint8 else array


pil_to_tensor = to_tensor


def to_pil_image(pic: Any, mode: str | None = None) -> Image.Image:
    """From `[H, W]`, `[H, W, C]`, or `[C, H, W]` if W is above 4. Floats of colour are 0 to 1."""
    array = np.atleast_3d(_array(pic, "to_pil_image"))
    if array.shape[2] > 4:
        array = array.transpose(1, 2, 0)
    height, width, channels = array.shape
    if not 1 <= channels <= 4:
        raise ShapeError(f"to_pil_image takes 1 to 4 channels, not the shape {list(pic.shape)}")
    if "float" in array.dtype.name:
        array = array.astype(np.float32)
        if channels > 1 or mode == "L":
            array = (np.nan_to_num(array).clip(0, 1) * 255).astype(np.uint8)
    dtype = array.dtype.name
    if dtype not in (_MODE_OF_ONE_CHANNEL if channels == 1 else ["uint8"]):
        raise DTypeError(f"to_pil_image has no mode for {channels} channels of {dtype}; use uint8")
    modes = _MODES.get(channels) or (_MODE_OF_ONE_CHANNEL[dtype],)
    if mode is not None and mode not in modes:
        raise ArgumentError(
            f"to_pil_image: the mode of {channels} channels of {dtype} is {' or '.join(modes)}, "
            f"not {mode!r}"
        )
    return Image.frombytes(mode or modes[0], (width, height), array.astype(dtype).tobytes())


def as_image(img: Any) -> Image.Image:
    if isinstance(img, Image.Image):
        return img
    image, array = to_pil_image(img), np.asarray(img)
    has_colors_as_floats = len(image.getbands()) > 1 and array.dtype != np.uint8
    if has_colors_as_floats and (abs(array - 0.5) > 0.5 + 1 / 255).any():
        warnings.warn(
            "this transform works on a PIL image, so floats outside 0 to 1 are clipped; put it "
            "before ToTensor and ImageNormalize",
            stacklevel=2,
        )
    return image


def image_normalize(img: Any, mean: Any, std: Any) -> Any:
    """`(img - mean) / std` for each channel of `[..., C, H, W]`, or of `to_tensor` of an image."""
    return ImageNormalize(mean, std)(img)


def _per_channel(values: Any) -> NDArray[np.float32]:
    array = np.asarray(values, np.float32)
    return array.reshape(-1, 1, 1) if array.ndim < 2 else array


class ImageNormalize(Transform):
    """`(img - mean) / std` for each channel. A PIL image first goes through `to_tensor`."""

    def __init__(self, mean: Any, std: Any) -> None:
        self.mean, self.std = _per_channel(mean), _per_channel(std)
        if not self.std.all():
            raise ArgumentError(f"ImageNormalize: std must have no zero, but it is {std}")

    def __call__(self, img: Any) -> Any:
        if isinstance(img, Image.Image | tuple):
            img = to_tensor(img)
        if not isinstance(img, np.ndarray | Var):
            raise DTypeError(f"ImageNormalize takes an image or array, not a {type(img).__name__}")
        counts = {len(self.mean), len(self.std)} - {1}
        if img.ndim < 2 or counts - {img.shape[-3] if img.ndim > 2 else 1}:
            raise ShapeError(
                f"ImageNormalize: {len(self.mean)} means and {len(self.std)} deviations do not fit "
                f"an image of shape {list(img.shape)}, read as [..., C, H, W]"
            )
        return (img - self.mean) / self.std


class ToTensor(Transform):
    """`to_tensor` as a transform."""

    def __call__(self, pic: Any) -> Any:
        return to_tensor(pic)


class ToPILImage(Transform):
    """`to_pil_image` as a transform."""

    def __init__(self, mode: str | None = None) -> None:
        self.mode = mode

    def __call__(self, pic: Any) -> Image.Image:
        return to_pil_image(pic, self.mode)
