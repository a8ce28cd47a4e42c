"""CIFAR-10 and CIFAR-100, from their Python version."""

from __future__ import annotations

import io
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from jtvm.dataset.downloads import Folder, dataset_root, obtain, unpack
from jtvm.dataset.files import Listing, check_member, opened, unpacking
from jtvm.dataset.loader import Dataset
from jtvm.errors import CheckpointError, DataError
from jtvm.serialization.allowance import Allowance, LimitError
from jtvm.serialization.makers import expect
from jtvm.serialization.unpickler import Unpickler
from jtvm.settings import with_home

__all__ = ["CIFAR10", "CIFAR100"]

# The published archives have fewer than ten.
_MOST_MEMBERS = 1000


def _read(path: Path, *keys: str) -> list[Any]:
    """The files are pickles, of which only plain data is taken."""
    with opened(path) as content:
        pickled = io.BytesIO(content.read())
    try:
        stored = expect(Unpickler(pickled, Allowance(path.stat().st_size)).load(), dict, "a dict")
        entries = {key.decode() if isinstance(key, bytes) else key: stored[key] for key in stored}
        return [entries[key] for key in keys]
    except LimitError as error:
        raise DataError(f"{path}: {error}") from None
    except CheckpointError as error:
        raise DataError(f"{path}: not a CIFAR file; it holds more than plain data") from error
    except Exception as error:  # A damaged pickle can raise anything.
        raise DataError(
            f"{path}: truncated, damaged or not a CIFAR file ({error!r:.300})"
        ) from error


def _are_labels(labels: Any, count: int) -> bool:
    is_row = isinstance(labels, list | tuple) or (
        isinstance(labels, np.ndarray) and labels.ndim == 1
    )
    numbers = (int, float, np.integer, np.floating, np.bool_)
    return is_row and all(isinstance(n, numbers) and 0 <= n < count and n == int(n) for n in labels)


class CIFAR10(Dataset):
    """A sample is a PIL image of 32x32, or the transform's result, and a label."""

    url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    tgz_md5 = "c58f30108f718f92721af3b95e74349a"
    base_folder = "cifar-10-batches-py"
    _train_files = tuple(f"data_batch_{number}" for number in range(1, 6))
    _test_file, _names_file = "test_batch", "batches.meta"
    _labels_key, _names_key = "labels", "label_names"

    def __init__(
        self,
        root: Folder | None = None,
        train: bool = True,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        download: bool = True,
    ) -> None:
        super().__init__()
        self.root = Path(dataset_root, "cifar_data") if root is None else root
        self.train, self.transform, self.target_transform = train, transform, target_transform
        folder = with_home(self.root, "root") / self.base_folder
        names = self._train_files if train else (self._test_file,)
        paths = self._provide(folder, {*names, self._names_file}, download)

        (classes,) = _read(paths[self._names_file], self._names_key)
        if not isinstance(classes, list) or not all(isinstance(c, str | bytes) for c in classes):
            raise DataError(f"{paths[self._names_file]}: has no list of the classes' names")
        self.classes = [c.decode(errors="replace") if isinstance(c, bytes) else c for c in classes]
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}

        parts = []
        self.targets: list[int] = []
        for name in names:
            rows, labels = _read(paths[name], "data", self._labels_key)
            if not _are_labels(labels, len(classes)):
                raise DataError(
                    f"{paths[name]}: its labels are not all from 0 to {len(classes) - 1}"
                )
            shape = (len(labels), 3 * 32 * 32)
            if not isinstance(rows, np.ndarray) or (rows.shape, rows.dtype) != (shape, np.uint8):
                raise DataError(f"{paths[name]}: its data is not {shape[0]} rows of 3072 bytes")
            parts.append(rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
            self.targets += map(int, labels)
        self.data = np.ascontiguousarray(np.concatenate(parts))

    def __len__(self) -> int:
        """The number of samples, as in Jittor."""
        return len(self.data)

    def __getitem__(self, index: int) -> Any:
        image, label = Image.fromarray(self.data[index]), self.targets[index]
        return (
            self.transform(image) if self.transform else image,
            self.target_transform(label) if self.target_transform else label,
        )

    def _provide(self, folder: Path, names: set[str], download: bool) -> dict[str, Path]:
        present = Listing(folder)
        found = {name: present.find(name, f"{name}.gz") for name in names}
        if missing := {name for name in names if found[name] is None}:
            self._unpack(self._archive(folder.parent, download), missing, folder)
        return {name: path or folder / name for name, path in found.items()}

    def _archive(self, folder: Path, download: bool) -> Path:
        name = self.url.rpartition("/")[2]
        # Some browsers take the gzip off.
        present = Listing(folder).find(name, name.removesuffix(".gz"))
        return obtain(self.url, present or folder / name, self.tgz_md5, download)

    @staticmethod
    def _unpack(path: Path, missing: set[str], folder: Path) -> None:
        with unpacking(path), tarfile.open(path) as archive:
            for count, member in enumerate(archive, 1):
                if count > _MOST_MEMBERS:
                    raise DataError(f"{path}: holds over {_MOST_MEMBERS} files; unpack it first")
                check_member(path, member.name, member.size, before=member.offset_data)
                name = member.name.rpartition("/")[2]
                if name in missing and (content := archive.extractfile(member)):
                    unpack(content, folder / name)
                    missing.remove(name)
        if missing:
            raise DataError(f"{path}: has no {', '.join(sorted(missing))}")


class CIFAR100(CIFAR10):
    """The labels are the 100 fine ones."""

    url = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
    tgz_md5 = "eb9058c3a382ffc7106e4002c42a8d85"
    base_folder = "cifar-100-python"
    _train_files = ("train",)
    _test_file, _names_file = "test", "meta"
    _labels_key, _names_key = "fine_labels", "fine_label_names"
