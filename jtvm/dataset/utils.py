"""Turns a list of samples into one batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from jtvm.errors import ArgumentError, DTypeError, ShapeError
from jtvm.ops import array64
from jtvm.var import Var

__all__ = ["collate_batch"]


def collate_batch(batch: Sequence[Any]) -> Any:
    """Stacks each field along a new first axis. Vars give a Var, and other data a NumPy array."""
    if len(batch) == 0:
        raise ArgumentError("collate_batch: a batch needs at least one sample")
    first = batch[0]
    if isinstance(first, str | bytes):
        return list(batch)
    if isinstance(first, Var):
        return array64(_stacked(batch))
    if isinstance(first, np.ndarray | Image.Image):
        return _stacked(batch)
    if isinstance(first, int | float | np.generic):
        return _numbers(batch)
    if isinstance(first, Mapping):
        if odd := [one for one in batch if not isinstance(one, Mapping) or set(one) != set(first)]:
            has = list(odd[0]) if isinstance(odd[0], Mapping) else "none"
            raise ShapeError(f"collate_batch: one sample has the keys {list(first)}, another {has}")
        return {key: collate_batch([sample[key] for sample in batch]) for key in first}
    if isinstance(first, Sequence):
        counts = {len(sample) if hasattr(sample, "__len__") else 0 for sample in batch}
        if len(counts) > 1:
            raise ShapeError(
                f"collate_batch: the samples have {min(counts)} and {max(counts)} items; pad them "
                "to one length, or give a collate_fn"
            )
        return [collate_batch(field) for field in zip(*batch, strict=True)]
    if hasattr(first, "__array__"):
        return _stacked(batch)
    raise DTypeError(f"collate_batch cannot stack a {type(first).__name__}; give a collate_fn")


def _stacked(batch: Sequence[Any]) -> NDArray[Any]:
    arrays = [np.asarray(sample) for sample in batch]
    for array in arrays:
        if array.shape != arrays[0].shape:
            raise ShapeError(
                f"collate_batch: the samples have the shapes {list(arrays[0].shape)} and "
                f"{list(array.shape)}; resize or pad them to one shape, or give a collate_fn"
            )
    return np.array(arrays)


def _numbers(batch: Sequence[Any]) -> NDArray[Any]:
    values = _stacked(batch)
    if values.dtype.kind in "OSU":
        kinds = " and ".join(sorted({type(sample).__name__ for sample in batch}))
        raise DTypeError(f"collate_batch cannot stack {kinds} as numbers; give a collate_fn")
    if values.dtype.kind == "f":
        return values.astype(np.float32)
    if values.dtype.kind in "iu" or isinstance(batch[0], bool):
        narrow = values.astype(np.int32)
        return narrow if np.array_equal(narrow, values) else values
    return values
