"""Parts and unions of datasets. As in PyTorch, they give samples, and `DataLoader` batches them."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jtvm import ops
from jtvm.dataset.loader import Dataset, at_least
from jtvm.dataset.sampler import sample_count
from jtvm.errors import ArgumentError, DTypeError


def _checked(name: str, dataset: Any) -> Any:
    if not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")):
        raise DTypeError(
            f"{name} needs a Dataset, or __getitem__ and __len__, which a "
            f"{type(dataset).__name__} lacks"
        )
    return dataset


class Selection:
    """Each sample is one of another dataset."""

    def _parts(self) -> list[Any]:
        raise NotImplementedError

    def _locate(self, index: int) -> tuple[Any, int]:
        """The dataset that has the sample, and its index there."""
        raise NotImplementedError

    def __getitem__(self, index: int) -> Any:
        source, place = self._locate(index)
        return source[place]


class Subset(Selection):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Any, indices: Any) -> None:
        self.dataset = _checked("Subset", dataset)
        self.indices = indices.tolist() if hasattr(indices, "tolist") else indices
        if not isinstance(self.indices, Sequence) or bool in map(type, self.indices[:1]):
            raise DTypeError(
                "Subset takes a list of indices; for a mask, pass np.flatnonzero(mask)"
            )

    def __len__(self) -> int:
        return len(self.indices)

    def _parts(self) -> list[Any]:
        return [self.dataset]

    def _locate(self, index: int) -> tuple[Any, int]:
        return self.dataset, self.indices[index]


class ConcatDataset(Selection):
    """The samples of one dataset after those of another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        if isinstance(datasets, Dataset | Selection):
            raise DTypeError("ConcatDataset takes a list of datasets, not one dataset")
        self.datasets = [_checked("ConcatDataset", dataset) for dataset in datasets]
        if not self.datasets:
            raise ArgumentError("ConcatDataset needs at least one dataset")
        self.cumulative_sizes = list(itertools.accumulate(map(sample_count, self.datasets)))

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]

    def _parts(self) -> list[Any]:
        return self.datasets

    def _locate(self, index: int) -> tuple[Any, int]:
        if not -len(self) <= index < len(self):
            raise IndexError(f"ConcatDataset has {len(self)} samples, and no index {index}")
        place = int(index) % len(self)
        part = bisect.bisect_right(self.cumulative_sizes, place)
        return self.datasets[part], place - (self.cumulative_sizes[part - 1] if part else 0)


def origin(dataset: Any, index: int) -> tuple[Any, int]:
    """The dataset that makes the sample, and its index there."""
    while isinstance(dataset, Selection) and type(dataset).__getitem__ is Selection.__getitem__:
        dataset, index = dataset._locate(index)
    return dataset, index


def sources(dataset: Any) -> list[Any]:
    """The datasets under all the selections."""
    if not isinstance(dataset, Selection):
        return [dataset]
    return [source for part in dataset._parts() for source in sources(part)]


def random_split(
    dataset: Any,
    lengths: Sequence[float],
    generator: np.random.Generator | np.random.RandomState | None = None,
) -> list[Subset]:
    """Subsets of these lengths, or fractions, that have each sample once."""
    total = sample_count(_checked("random_split", dataset))
    counts = _counts(list(lengths), total)
    if generator is None:
        order = ops.randperm(total).tolist()
    elif isinstance(generator, np.random.Generator | np.random.RandomState):
        order = generator.permutation(total).tolist()
    else:
        raise DTypeError(
            "random_split takes a generator of NumPy's, such as np.random.default_rng(0), not a "
            f"{type(generator).__name__}"
        )
    bounds = itertools.pairwise([0, *itertools.accumulate(counts)])
    return [Subset(dataset, order[start:stop]) for start, stop in bounds]


def _counts(lengths: list[float], total: int) -> list[int]:
    if math.isclose(sum(lengths), 1) and min(lengths) >= 0:
        counts = [math.floor(total * fraction) for fraction in lengths]
        for extra in range(total - sum(counts)):
            counts[extra % len(counts)] += 1
        return counts
    if sum(lengths) != total:
        raise ArgumentError(
            f"random_split: the lengths {lengths} add up neither to the {total} samples nor to 1"
        )
    return [at_least(length, 0, "random_split: a length") for length in lengths]
