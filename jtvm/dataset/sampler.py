"""Samplers choose an epoch's indices. Making one for a dataset makes it that dataset's."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jtvm.dataset.loader import Dataset, at_least
from jtvm.errors import ArgumentError
from jtvm.var.arguments import integers

__all__ = [
    "BatchSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "SkipFirstBatchesSampler",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
]

# NumPy's global generator, which a loader seeds for each epoch.
_generator = np.random.mtrand


def sample_count(dataset: Any) -> int:
    return dataset.__real_len__() if isinstance(dataset, Dataset) else len(dataset)


class Sampler:
    """Define `__iter__`, which gives indices or lists of them, and `__len__`."""

    dataset: Any = None
    gives_batches = False

    def __init__(self, dataset: Any = None) -> None:
        self.dataset = dataset
        if isinstance(dataset, Dataset):
            dataset.sampler = self

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")


class SequentialSampler(Sampler):
    """Every index, in order."""

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return sample_count(self.dataset)


class RandomSampler(Sampler):
    """Without replacement, no index comes again until all have come."""

    def __init__(
        self, dataset: Any, replacement: bool = False, num_samples: int | None = None
    ) -> None:
        self.replacement = replacement
        self._count = None if num_samples is None else at_least(num_samples, 0, "num_samples")
        super().__init__(dataset)

    @property
    def num_samples(self) -> int:
        return sample_count(self.dataset) if self._count is None else self._count

    def __iter__(self) -> Iterator[int]:
        size, count = sample_count(self.dataset), self.num_samples
        if not count:
            return iter(())
        if not size:
            raise ArgumentError(f"RandomSampler cannot draw {count} samples from an empty dataset")
        if self.replacement:
            return map(int, _generator.randint(size, size=count))
        rounds = [_generator.permutation(size) for _ in range(0, count, size)]
        return map(int, np.concatenate(rounds)[:count])

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler):
    """Shuffles the range `indice=(start, stop)` of a dataset, or a list of indices given alone."""

    def __init__(self, dataset: Any, indice: Sequence[int] | None = None) -> None:
        self._pool: Sequence[int]
        if indice is None:
            if isinstance(dataset, Dataset):
                raise ArgumentError("SubsetRandomSampler needs indice=(start, stop)")
            self.indices = self._pool = integers(dataset, "SubsetRandomSampler: the indices")
            return
        self.indices, size = integers(indice, "SubsetRandomSampler: indice"), sample_count(dataset)
        if len(self.indices) != 2 or not 0 <= self.indices[0] < self.indices[1] <= size:
            raise ArgumentError(
                f"SubsetRandomSampler: indice must be (start, stop) within {size} samples, not "
                f"{indice}"
            )
        self._pool = range(*self.indices)
        super().__init__(dataset)

    def __iter__(self) -> Iterator[int]:
        return iter([self._pool[at] for at in _generator.permutation(len(self)).tolist()])

    def __len__(self) -> int:
        return len(self._pool)


class WeightedRandomSampler(Sampler):
    """Draws index `i` with a chance in proportion to `weights[i]`."""

    def __init__(self, weights: Any, num_samples: int, replacement: bool = True) -> None:
        given = np.array(weights, "float64")
        # There is no rank 0, so a list of a Var's elements makes a column.
        self.weights = given[:, 0] if given.shape[1:] == (1,) else given
        self.num_samples = at_least(num_samples, 1, "num_samples")
        self.replacement = replacement
        if self.weights.ndim != 1 or not (np.isfinite(given) & (given >= 0)).all():
            raise ArgumentError(
                "WeightedRandomSampler takes one weight for each sample, finite and not negative"
            )
        if (possible := np.count_nonzero(given)) < (1 if replacement else self.num_samples):
            raise ArgumentError(
                f"WeightedRandomSampler cannot draw {num_samples} samples with {replacement=}, as "
                f"{possible} weights are above 0"
            )

    def __iter__(self) -> Iterator[int]:
        chances = self.weights / self.weights.sum()
        return map(int, _generator.choice(len(chances), len(self), self.replacement, chances))

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler):
    """Lists of another sampler's indices. A dataset uses it once it is its `batch_sampler`."""

    gives_batches = True

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool = False) -> None:
        self.sampler, self.drop_last = sampler, drop_last
        self.batch_size = at_least(batch_size, 1, "batch_size")
        self.dataset = getattr(sampler, "dataset", None)

    def __iter__(self) -> Iterator[list[int]]:
        indices = iter(self.sampler)
        while batch := list(itertools.islice(indices, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self.sampler), self.batch_size)
        return whole + (rest > 0 and not self.drop_last)


class SkipFirstBatchesSampler(Sampler):
    """Leaves out the first items of a sampler: batches of a `BatchSampler`, or else indices."""

    def __init__(self, sampler: Any, num_skip_batches: int) -> None:
        self.sampler = sampler
        self.num_skip_batches = at_least(num_skip_batches, 0, "num_skip_batches")
        self.gives_batches = getattr(sampler, "gives_batches", False)
        super().__init__(getattr(sampler, "dataset", None))

    def __iter__(self) -> Iterator[Any]:
        return itertools.islice(self.sampler, self.num_skip_batches, None)

    def __len__(self) -> int:
        return max(len(self.sampler) - self.num_skip_batches, 0)
