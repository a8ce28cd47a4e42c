"""The segmentation task of Pascal VOC."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from jtvm.dataset.downloads import Folder, dataset_root
from jtvm.dataset.folder import read_image, read_rgb
from jtvm.dataset.loader import Dataset
from jtvm.errors import DataError

__all__ = ["VOC"]

_SIZE = (513, 513)


class VOC(Dataset):
    """A sample is a uint8 image of `[3, 513, 513]`, and the class of each of its pixels."""

    NUM_CLASSES = 21

    def __init__(self, data_root: Folder | None = None, split: str = "train") -> None:
        super().__init__()
        self.data_root = Path(dataset_root, "voc") if data_root is None else data_root
        self.split = split
        folder = Path(self.data_root).expanduser()
        listing = folder / "ImageSets" / "Segmentation" / f"{split}.txt"
        try:
            lines = listing.read_text("utf-8-sig").splitlines()
        except OSError as error:
            raise DataError(f"{listing}: {error.strerror}") from error
        except UnicodeError as error:
            raise DataError(f"{listing}: not UTF-8 text") from error
        names = [line.strip() for line in lines if line.strip()]
        if not names:
            raise DataError(f"{listing}: lists no image")
        self.image_path = [str(folder / "JPEGImages" / f"{name}.jpg") for name in names]
        self.label_path = [str(folder / "SegmentationClass" / f"{name}.png") for name in names]
        for path in self.image_path + self.label_path:
            if not Path(path).is_file():
                raise DataError(f"{listing} needs {path!r}, which is missing")
        self.total_len = len(names)

    def __getitem__(self, index: int) -> Any:
        image = read_rgb(self.image_path[index]).resize(_SIZE)
        # Any other filter would make up classes between two regions.
        label = read_image(self.label_path[index]).resize(_SIZE, Image.Resampling.NEAREST)
        if len(label.getbands()) > 1:
            raise DataError(f"{self.label_path[index]}: has colours, and not numbers of classes")
        return np.array(image).transpose(2, 0, 1), np.array(label)
