"""Datasets over data that the program already has."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from jtvm.dataset.loader import Dataset
from jtvm.dataset.subsets import Selection, origin, sources
from jtvm.errors import ArgumentError, DTypeError, ShapeError
from jtvm.var import Var


class VarDataset(Dataset):
    """Sample `i` is row `i` of each Var or array. A batch is one gather, so it has no workers."""

    _uses_workers = False

    def __init__(self, *args: Any) -> None:
        super().__init__()
        if not args:
            raise ArgumentError("VarDataset needs at least one Var or array")
        lengths = [len(field) for field in args]
        if len(set(lengths)) > 1:
            raise ShapeError(f"VarDataset: the lengths must be equal, but they are {lengths}")
        self.args = args
        self.total_len = lengths[0]

    def __getitem__(self, index: int) -> Any:
        return [field[index] for field in self.args]

    def collate_batch(self, batch: list[Any]) -> Any:
        fields = super().collate_batch(batch)
        if self.collate_fn is None and isinstance(fields, list):
            for at, (field, source) in enumerate(zip(fields, self.args, strict=False)):
                # There is no rank 0, so an element of a vector came as shape [1].
                if isinstance(source, Var) and source.ndim == 1 and np.shape(field)[1:] == (1,):
                    fields[at] = field.squeeze(1)
        return fields

    def _load_batch(self, indices: Sequence[int]) -> Any:
        if not self._loads_as(VarDataset):
            return super()._load_batch(indices)
        rows = np.asarray(indices)
        return [self._rows(field, rows) for field in self.args]

    def _rows(self, field: Any, rows: Any) -> Any:
        if isinstance(field, Var) or (isinstance(field, np.ndarray) and field.ndim > 1):
            return field[rows]
        return Dataset.collate_batch(self, [field[row] for row in rows.tolist()])


TensorDataset = VarDataset


class _Samples(Dataset):
    def __init__(self, samples: Any) -> None:
        super().__init__()
        self.dataset = samples
        self.total_len = len(samples)

    def __getitem__(self, index: int) -> Any:
        return self.dataset[index]


class _Selected(_Samples):
    """Makes its batches as the datasets under the selection make theirs."""

    def __init__(self, samples: Selection) -> None:
        super().__init__(samples)
        self._uses_workers &= all(getattr(x, "_uses_workers", True) for x in sources(samples))

    def _load_batch(self, indices: Sequence[int]) -> Any:
        if not self._loads_as(_Selected):
            return super()._load_batch(indices)
        owners, places = zip(*(origin(self.dataset, index) for index in indices), strict=True)
        if isinstance(owners[0], Dataset) and all(owner is owners[0] for owner in owners):
            return owners[0]._load_batch(places)
        first = sources(owners[0])[0]
        collator = first if isinstance(first, Dataset) else self
        return collator.collate_batch([self[index] for index in indices])


def DataLoader(
    dataset: Any, batch_size: int | None = None, shuffle: bool | None = None, **settings: Any
) -> Dataset:
    """`dataset.set_attrs(...)`. Anything else with a length and items is wrapped first."""
    if not isinstance(dataset, Dataset):
        if not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")):
            raise DTypeError(
                f"DataLoader needs a Dataset, or __getitem__ and __len__, which a "
                f"{type(dataset).__name__} lacks"
            )
        dataset = _Selected(dataset) if isinstance(dataset, Selection) else _Samples(dataset)
    given = {"batch_size": batch_size, "shuffle": shuffle}
    settings |= {name: value for name, value in given.items() if value is not None}
    if settings.get("prefetch_factor", 0) is None:  # PyTorch's default
        del settings["prefetch_factor"]
    if dataset._is_loader:
        _warn_of_changes(dataset, settings)
    loader: Dataset = dataset.set_attrs(**settings)
    loader._is_loader = True
    return loader


def _warn_of_changes(loader: Dataset, settings: dict[str, Any]) -> None:
    def differs(old: Any, new: Any) -> bool:
        return old != new if isinstance(old, int) and isinstance(new, int) else old is not new

    if changed := [
        name for name, new in settings.items() if differs(getattr(loader, name, new), new)
    ]:
        warnings.warn(
            f"a Dataset is its own loader, so this changes {', '.join(changed)} of the loader that "
            "DataLoader returned before; for two loaders, pass copy.copy(dataset)",
            stacklevel=3,
        )
