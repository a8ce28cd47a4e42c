"""Images in a folder for each class."""

from __future__ import annotations

import contextlib
import io
import os
import stat
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from jtvm.dataset.downloads import Folder
from jtvm.dataset.loader import Dataset
from jtvm.errors import DataError
from jtvm.settings import with_home

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm")
_NOT_DATA = ("__MACOSX", "__pycache__", "@eaDir")
_DEEPEST = 100
# Pillow would run these as programs in Ghostscript. The second can wrap the first.
_PROGRAMS = ("EPS", "IPTC")


class _ImageFile(io.BufferedReader):
    """Python takes the memory for a read first, and Pillow asks for what a damaged header says."""

    def __init__(self, path: Folder) -> None:
        status = Path(path).stat()
        if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for ever.
            raise ValueError("it is not a regular file")
        super().__init__(io.FileIO(path))
        self._size = status.st_size

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size and min(size, self._size))


def read_image(path: Folder) -> Image.Image:
    """Decoded in full, so that damage shows here, where the file's name is known."""
    with _decoding(path), _ImageFile(path) as file:
        image = Image.open(file)
        if image.format in _PROGRAMS:
            raise ValueError(f"it is in the format {image.format}, which can run code")
        image.load()
    return image


def read_rgb(path: Folder) -> Image.Image:
    image = read_image(path)
    with _decoding(path):
        if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
            # Pillow would turn everything from 255 up into white.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        elif image.mode in ("I", "F"):
            _refuse_other_than_bytes(np.asarray(image))
        return (image.convert("RGBA") if "transparency" in image.info else image).convert("RGB")


def _refuse_other_than_bytes(pixels: NDArray[Any]) -> None:
    """Wide pixels do not say which value is white, and Pillow would clip and truncate them."""
    if not np.array_equal(pixels, pixels.clip(0, 255).round()):
        raise ValueError(
            f"its {pixels.dtype} pixels, from {pixels.min()} to {pixels.max()}, are not whole "
            "numbers from 0 to 255; save it with 8 or 16 bits, or read it in a Dataset of your own"
        )


@contextlib.contextmanager
def _decoding(path: Folder) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders can raise anything for a damaged file.
        is_unknown = isinstance(error, UnidentifiedImageError)
        cause = "it is empty, damaged or in an unknown format" if is_unknown else error
        raise DataError(f"{path}: cannot read the image: {cause}") from error


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that leads to itself.
        return False


def _entries(folder: Folder) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            shown = [one for one in entries if one.name[0] != "." and one.name not in _NOT_DATA]
    except OSError as error:
        raise DataError(f"{folder}: {error.strerror}") from error
    return sorted(shown, key=lambda entry: entry.name)


def _images(folder: Folder, above: frozenset[Path]) -> Iterator[str]:
    """Its own files first. A link back to one of the folders `above` is not followed."""
    if len(above) > _DEEPEST:
        raise DataError(f"{folder}: lies more than {_DEEPEST} folders deep")
    if (real := Path(folder).resolve()) not in above:
        entries = _entries(folder)
        files = (entry for entry in entries if not _is_folder(entry))
        yield from (entry.path for entry in files if entry.name.lower().endswith(SUFFIXES))
        for entry in entries:
            if _is_folder(entry):
                yield from _images(entry.path, above | {real})


class ImageFolder(Dataset):
    """A sample is an RGB PIL image, or the transform's result, and the number of its folder."""

    def __init__(
        self,
        root: Folder,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        *,
        skip_corrupt: bool = False,
    ) -> None:
        super().__init__()
        self.root, self.transform, self.target_transform = root, transform, target_transform
        top = with_home(root, "root")
        self.classes = [entry.name for entry in _entries(top) if _is_folder(entry)]
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        self.imgs = [
            (path, label)
            for label, name in enumerate(self.classes)
            for path in _images(top / name, frozenset([top.resolve()]))
        ]
        if skip_corrupt:
            self._drop_corrupt()
        if not self.imgs:
            raise DataError(
                f"{root}: has no image in a folder of a class, such as {top / 'cat' / '1.jpg'}; "
                f"their names end in {', '.join(SUFFIXES)}"
            )
        self.total_len = len(self.imgs)

    def __getitem__(self, index: int) -> Any:
        path, label = self.imgs[index]
        try:
            image = read_rgb(path)
        except DataError as error:
            raise DataError(f"{error}. Remove it, or pass skip_corrupt=True") from error.__cause__
        return (
            self.transform(image) if self.transform else image,
            self.target_transform(label) if self.target_transform else label,
        )

    def _drop_corrupt(self) -> None:
        found, self.imgs = self.imgs, []
        for path, label in found:
            try:
                read_rgb(path)
                self.imgs.append((path, label))
            except DataError as error:
                warnings.warn(f"skipped {error}", stacklevel=3)
