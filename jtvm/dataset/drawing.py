"""Takes an epoch's indices from a sampler, which may be any iterable."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from jtvm.errors import ArgumentError
from jtvm.var import Var

# A sampler that gives this many more indices than any length accounts for is taken to be endless.
_MOST_UNEXPLAINED = 10**7
_LONGEST_BELIEVED = 2**31


def drawn(sampler: Iterable[Any], samples: int, gives_batches: bool) -> list[Any]:
    """Its indices, or its batches as new lists, since it may fill the same list again."""
    expected, room = _length(sampler), samples + _MOST_UNEXPLAINED
    items: list[Any] = []
    for item in sampler.tolist() if hasattr(sampler, "tolist") else sampler:
        if type(item) is not int or gives_batches:
            item = _plain(item, gives_batches)
        if len(items) >= expected and (room := room - (len(item) if type(item) is list else 1)) < 0:
            raise ArgumentError(
                f"the sampler, a {type(sampler).__name__}, seems to have no end; let it give one "
                "epoch and set endless=True, or give it a __len__ if it does end"
            )
        items.append(item)
    return items


def _length(sampler: Any) -> int:
    try:
        length = len(sampler)
    except (NotImplementedError, TypeError, OverflowError):
        return 0
    # Those without an end often claim `sys.maxsize`.
    return length if length < _LONGEST_BELIEVED else 0


def _plain(item: Any, is_batch: bool) -> Any:
    if isinstance(item, Var) and item.numel() == 1 and not is_batch:
        return item.item()  # There is no rank 0.
    if hasattr(item, "tolist"):
        item = item.tolist()
    if not is_batch and not isinstance(item, list):
        return item
    if not isinstance(item, Iterable) or not (batch := list(item)):
        raise ArgumentError(f"a sampler's batch is a list of at least one index, not {item!r}")
    return [index.item() if isinstance(index, Var) else index for index in batch]
