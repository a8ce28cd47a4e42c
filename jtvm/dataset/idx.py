"""Reads a data set in MNIST's format: four IDX files in a folder, gzipped or not.

An IDX file is two zero bytes, a type code, the rank, a big-endian 32-bit size for each axis, and
then the values in row-major order.
"""

import math
import re
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from jtvm.dataset.files import opened
from jtvm.errors import DataError

TRAIN, TEST = ("train",), ("t10k", "test")
UNSIGNED_BYTE = 0x08


class IdxError(DataError):
    """The data cannot be used. The message is one line, and names the file and the cause."""


@dataclass(frozen=True)
class Split:
    images: NDArray[np.uint8]  # [count, height, width]
    labels: NDArray[np.uint8]  # [count]


def find_file(folder: Path, prefixes: tuple[str, ...], kind: str, rank: int) -> Path | None:
    # Mirrors disagree on the case and on the separators.
    pattern = rf"({'|'.join(prefixes)})[-_.]{kind}[-_.]idx{rank}[-_.]ubyte(\.gz)?"
    try:
        files = sorted(path for path in folder.iterdir() if path.is_file())
    except OSError as error:
        raise IdxError(f"{folder}: {error.strerror}") from error
    return next((path for path in files if re.fullmatch(pattern, path.name, re.IGNORECASE)), None)


def read_folder(folder: Path) -> tuple[Split, Split]:
    """The training set and the test set."""

    def find(prefixes: tuple[str, ...], kind: str, rank: int) -> Path:
        if found := find_file(folder, prefixes, kind, rank):
            return found
        raise IdxError(f"{folder}: has no {prefixes[0]}-{kind}-idx{rank}-ubyte, gzipped or not")

    train_files = find(TRAIN, "images", 3), find(TRAIN, "labels", 1)
    test_files = find(TEST, "images", 3), find(TEST, "labels", 1)
    train, test = read_split(*train_files), read_split(*test_files)
    if test.images.shape[1:] != train.images.shape[1:]:
        raise IdxError(
            f"{test_files[0]}: its images are {_size(test.images.shape[1:])}, but those of "
            f"{train_files[0].name} are {_size(train.images.shape[1:])}"
        )
    return train, test


def read_array(path: Path, rank: int) -> NDArray[np.uint8]:
    """The contents of one file, which must hold unsigned bytes along `rank` axes."""
    header = struct.Struct(f">HBB{rank}I")
    with opened(path, IdxError) as content:
        shape = _shape(path, content.read(header.size), header, rank)
        promised = math.prod(shape)
        promise = f"its header gives the size {_size(shape)}, or {promised} bytes"
        if promised > content.limit:
            raise IdxError(f"{path}: truncated or damaged; {promise}, far more than the file has")
        values = content.read(promised)
        if len(values) < promised:
            raise IdxError(f"{path}: truncated; {promise}, but {len(values)} follow")
        if content.read(1):
            raise IdxError(f"{path}: too long; {promise}, but more follow")
    return np.frombuffer(values, np.uint8).reshape(shape)


def _shape(path: Path, head: bytes, header: struct.Struct, rank: int) -> tuple[int, ...]:
    if any(head[:2]):
        raise IdxError(f"{path}: not an IDX file; it starts with {head[:4]!r}")
    if len(head) >= 4 and head[3] != rank:
        raise IdxError(f"{path}: holds an array of rank {head[3]}, but rank {rank} is needed")
    if len(head) < header.size:
        raise IdxError(f"{path}: truncated; it ends after {len(head)} bytes, inside the header")
    _, type_code, _, *shape = header.unpack(head)
    if type_code != UNSIGNED_BYTE:
        raise IdxError(f"{path}: its type code is {type_code:#04x}, not 0x08 (unsigned bytes)")
    if 0 in shape:
        raise IdxError(f"{path}: empty; its header gives the size {_size(tuple(shape))}")
    return tuple(shape)


def read_split(images_path: Path, labels_path: Path) -> Split:
    images, labels = read_array(images_path, rank=3), read_array(labels_path, rank=1)
    if len(images) != len(labels):
        raise IdxError(
            f"{labels_path}: has {len(labels)} labels, but {images_path.name} has "
            f"{len(images)} images"
        )
    return Split(images, labels)


def _size(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
