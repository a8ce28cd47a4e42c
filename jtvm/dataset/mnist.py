"""MNIST, and the data sets that share its format."""

from __future__ import annotations

import string
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from jtvm.dataset.downloads import Folder, dataset_root, obtain, unpack
from jtvm.dataset.files import Listing, check_member, unpacking
from jtvm.dataset.idx import TEST, TRAIN, Split, find_file, read_split
from jtvm.dataset.loader import Dataset
from jtvm.errors import ArgumentError, DataError
from jtvm.settings import with_home
from jtvm.transform import to_tensor

__all__ = ["EMNIST", "MNIST", "FashionMNIST"]

_KINDS = (("images", 3), ("labels", 1))


class MNIST(Dataset):
    """A sample is a float32 image of `[3, 28, 28]` in 0 to 1, or the transform's, and a label."""

    url = "https://storage.googleapis.com/cvdf-datasets/mnist/"
    checksums: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
        "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
        "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
    }
    classes: Sequence[str] = tuple(string.digits)
    _folder_name = "mnist_data"

    def __init__(
        self,
        data_root: Folder | None = None,
        train: bool = True,
        download: bool = True,
        batch_size: int = 16,
        shuffle: bool = False,
        transform: Callable[[Any], Any] | None = None,
        *,
        root: Folder | None = None,
        target_transform: Callable[[Any], Any] | None = None,
    ) -> None:
        super().__init__(batch_size, shuffle)
        given = root if data_root is None else data_root
        self.data_root = Path(dataset_root, self._folder_name) if given is None else given
        self.is_train, self.transform, self.target_transform = train, transform, target_transform
        split = self._read(
            with_home(self.data_root, "data_root"), TRAIN if train else TEST, download
        )
        self.mnist = {"images": split.images, "labels": split.labels}
        self.total_len = len(split.labels)

    def __getitem__(self, index: int) -> Any:
        image = Image.fromarray(self.mnist["images"][index]).convert("RGB")
        label = self.mnist["labels"][index]
        return (
            to_tensor(self.transform(image) if self.transform else image),
            self.target_transform(int(label)) if self.target_transform else label,
        )

    def _load_batch(self, indices: Sequence[int]) -> Any:
        if self.transform or self.target_transform or not self._loads_as(MNIST):
            return super()._load_batch(indices)
        rows = np.asarray(indices)
        images = self.mnist["images"][rows, None] / np.float32(255)
        return [images.repeat(3, axis=1), self.mnist["labels"][rows].astype(np.int32)]

    def _read(self, folder: Path, prefixes: tuple[str, ...], download: bool) -> Split:
        def file(kind: str, rank: int) -> Path:
            name = f"{prefixes[0]}-{kind}-idx{rank}-ubyte.gz"
            # The second is where torchvision keeps them.
            for place in (folder, folder / type(self).__name__ / "raw"):
                if place.is_dir() and (found := find_file(place, prefixes, kind, rank)):
                    return found
            return obtain(self.url + name, folder / name, self.checksums[name], download)

        return read_split(*(file(kind, rank) for kind, rank in _KINDS))


class FashionMNIST(MNIST):
    """Zalando's pictures of clothes, with the samples and arguments of `MNIST`."""

    url = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
    checksums: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
        "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
        "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
    }
    classes = (
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    )
    _folder_name = "fashion_mnist_data"


# The small letters that do not look like their capitals.
_MERGED = [*string.digits, *string.ascii_uppercase, *"abdefghnqrt"]


class EMNIST(MNIST):
    """Handwritten letters and digits, upright, with the samples of `MNIST`."""

    url = "https://biometrics.nist.gov/cs_links/EMNIST/"
    checksums: ClassVar[dict[str, str]] = {"gzip.zip": "58c8d27c78d21e728a6bc7b3cc06412e"}
    classes_split_dict: ClassVar[dict[str, list[str]]] = {
        "byclass": [*string.digits, *string.ascii_uppercase, *string.ascii_lowercase],
        "bymerge": _MERGED,
        "balanced": _MERGED,
        "letters": ["N/A", *string.ascii_lowercase],
        "digits": [*string.digits],
        "mnist": [*string.digits],
    }
    _folder_name = "emnist_data"

    def __init__(
        self,
        data_root: Folder | None = None,
        split: str = "byclass",
        train: bool = True,
        download: bool = True,
        batch_size: int = 16,
        shuffle: bool = False,
        transform: Callable[[Any], Any] | None = None,
        **more: Any,
    ) -> None:
        if split not in self.classes_split_dict:
            splits = ", ".join(self.classes_split_dict)
            raise ArgumentError(f"EMNIST: split must be one of {splits}, not {split!r}")
        self.split, self.classes = split, self.classes_split_dict[split]
        super().__init__(data_root, train, download, batch_size, shuffle, transform, **more)

    def _read(self, folder: Path, prefixes: tuple[str, ...], download: bool) -> Split:
        prefixes = tuple(f"emnist-{self.split}-{prefix}" for prefix in prefixes)

        def file(kind: str, rank: int) -> Path:
            for place in (folder / "gzip", folder, folder / "EMNIST" / "raw"):
                if place.is_dir() and (found := find_file(place, prefixes, kind, rank)):
                    return found
            name = f"gzip/{prefixes[-1]}-{kind}-idx{rank}-ubyte.gz"
            path = Listing(folder).find("gzip.zip", "emnist.zip") or folder / "emnist.zip"
            obtain(self.url + "gzip.zip", path, self.checksums["gzip.zip"], download)
            with unpacking(path), zipfile.ZipFile(path) as archive:
                member = archive.getinfo(name)
                check_member(path, name, member.file_size)
                # zipfile unpacks the other methods without a bound.
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise DataError(f"{path}: damaged, or not zipped by deflate; unpack it first")
                unpack(archive.open(member), folder / name)
            return folder / name

        stored = read_split(*(file(kind, rank) for kind, rank in _KINDS))
        return Split(stored.images.transpose(0, 2, 1), stored.labels)
