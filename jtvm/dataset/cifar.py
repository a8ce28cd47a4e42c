"""CIFAR-10 and CIFAR-100, from their Python version."""

from __future__ import annotations

import tarfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from jtvm.dataset.downloads import Folder, dataset_root, obtain, unpack
from jtvm.dataset.loader import Dataset
from jtvm.errors import CheckpointError, DataError
from jtvm.serialization.unpickler import Unpickler

__all__ = ["CIFAR10", "CIFAR100"]


def _read(path: Path, *keys: str) -> list[Any]:
    """The files are pickles, of which only plain data is taken."""
    try:
        with path.open("rb") as file:
            stored = Unpickler(file, trusted=False).load()
        entries = {key.decode() if isinstance(key, bytes) else key: stored[key] for key in stored}
        return [entries[key] for key in keys]
    except CheckpointError as error:
        raise DataError(f"{path}: not a CIFAR file; it holds more than plain data") from error
    except Exception as error:  # A damaged pickle can raise anything.
        raise DataError(f"{path}: truncated, damaged or not a CIFAR file ({error!r})") from error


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
        folder = Path(self.root).expanduser() / self.base_folder
        names = self._train_files if train else (self._test_file,)
        self._provide(folder, {*names, self._names_file}, download)

        (classes,) = _read(folder / self._names_file, self._names_key)
        if not isinstance(classes, list) or not all(isinstance(c, str | bytes) for c in classes):
            raise DataError(f"{folder / self._names_file}: has no list of the classes' names")
        self.classes = [c.decode(errors="replace") if isinstance(c, bytes) else c for c in classes]
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}

        parts = []
        self.targets: list[int] = []
        for name in names:
            rows, labels = _read(folder / name, "data", self._labels_key)
            known = range(len(classes))
            if not isinstance(labels, list | tuple | np.ndarray) or any(
                label not in known for label in labels
            ):
                raise DataError(
                    f"{folder / name}: its labels are not all from 0 to {known.stop - 1}"
                )
            shape = (len(labels), 3 * 32 * 32)
            if not isinstance(rows, np.ndarray) or (rows.shape, rows.dtype) != (shape, np.uint8):
                raise DataError(f"{folder / name}: its data is not {shape[0]} rows of 3072 bytes")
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

    def _provide(self, folder: Path, names: set[str], download: bool) -> None:
        missing = {name for name in names if not (folder / name).is_file()}
        if not missing:
            return
        path = obtain(self.url, folder.parent / self.url.rpartition("/")[2], self.tgz_md5, download)
        try:
            with tarfile.open(path) as archive:
                for member in archive:
                    name = member.name.rpartition("/")[2]
                    if name in missing and (content := archive.extractfile(member)):
                        unpack(content, folder / name)
                        missing.remove(name)
        except (tarfile.TarError, zlib.error, EOFError, OSError) as error:
            raise DataError(f"{path}: cannot unpack it: {' '.join(str(error).split())}") from error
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
