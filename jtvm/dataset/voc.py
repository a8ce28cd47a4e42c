"""The segmentation task of Pascal VOC."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from jtvm.dataset.downloads import Folder, dataset_root
from jtvm.dataset.files import Listing, opened
from jtvm.dataset.folder import read_image, read_rgb
from jtvm.dataset.loader import Dataset
from jtvm.errors import DataError
from jtvm.settings import with_home

__all__ = ["VOC"]

_SIZE = (513, 513)
_LONGEST_LIST = 1 << 24


def _names(path: Path) -> list[str]:
    with opened(path) as content:
        data = content.read(_LONGEST_LIST + 1)
    if len(data) > _LONGEST_LIST:
        raise DataError(f"{path}: longer than {_LONGEST_LIST >> 20} MiB")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError as error:
        raise DataError(f"{path}: not Unicode text") from error
    # Lists that were joined have a byte-order mark at the start of each part.
    names = list(filter(None, map(str.strip, text.replace("\ufeff", "").splitlines())))
    if not names:
        raise DataError(f"{path}: lists no image")
    return names


def _paths(listing: Path, names: list[str], folder: Path, *suffixes: str) -> list[str]:
    present, paths = Listing(folder), []
    for name in names:
        if (path := present.find(*(name + suffix for suffix in suffixes))) is None:
            wanted = str(folder / (name[:300] + suffixes[0]))
            raise DataError(f"{listing} needs {wanted!r}, which is missing")
        paths.append(str(path))
    return paths


class VOC(Dataset):
    """A sample is a uint8 image of `[3, 513, 513]`, and the class of each of its pixels."""

    NUM_CLASSES = 21

    def __init__(self, data_root: Folder | None = None, split: str = "train") -> None:
        super().__init__()
        self.data_root = Path(dataset_root, "voc") if data_root is None else data_root
        self.split = split
        folder = with_home(self.data_root, "data_root")
        lists, name = folder / "ImageSets" / "Segmentation", f"{split}.txt"
        listing = Listing(lists).find(name, f"{name}.gz") or lists / name
        names = _names(listing)
        self.image_path = _paths(listing, names, folder / "JPEGImages", ".jpg", ".jpeg")
        self.label_path = _paths(listing, names, folder / "SegmentationClass", ".png")
        self.total_len = len(names)

    def __getitem__(self, index: int) -> Any:
        image = read_rgb(self.image_path[index]).resize(_SIZE)
        # Any other filter would make up classes between two regions.
        label = read_image(self.label_path[index]).resize(_SIZE, Image.Resampling.NEAREST)
        if len(label.getbands()) > 1:
            raise DataError(f"{self.label_path[index]}: has colours, and not numbers of classes")
        return np.array(image).transpose(2, 0, 1), np.array(label)
