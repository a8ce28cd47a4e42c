"""This rank's part of each batch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jtvm.backends.ranks.job import job
from jtvm.runtime import shares
from jtvm.runtime.collectives import gather_values
from jtvm.var import Var, node_of

Plan = list[Sequence[int]]


class Shards:
    """Those of one epoch. With no other ranks to split among, a shard is the whole batch."""

    def __init__(self, is_wanted: bool) -> None:
        # A forked worker is no rank, so it must not ask the job.
        self._rank, self._ranks = (job.place, job.peers) if is_wanted else (0, 1)

    def common(self, plan: Plan, samples: int | None) -> Plan:
        """The first rank's order holds for all, since their generators may have drifted apart."""
        if self._ranks == 1:
            return plan
        what = f"the order of an epoch over {samples} samples"
        first: Plan = gather_values(what, None if self._rank else plan)[0]
        return first

    def name_of(self, number: int) -> int | str:
        """What seeds the random numbers of this rank's part of that batch."""
        return number if self._ranks == 1 else f"{number} on {self._rank}"

    def load(self, batch: Sequence[int], load: Callable[[Sequence[int]], Any]) -> Any:
        """A rank that gets no sample loads one, for its shapes alone."""
        sizes = shares.even_sizes(len(batch), self._ranks)
        start, size = sum(sizes[: self._rank]), sizes[self._rank]
        return load(batch[start : start + size]) if size else _emptied(load(batch[:1]))

    def begin(self, batch: Sequence[int], loaded: Any) -> None:
        """Optimizers weight by this batch now, and later too when they meet its Vars."""
        if self._ranks > 1:
            share = shares.share_of(shares.even_sizes(len(batch), self._ranks))
            shares.begin_batch(self, share)
            for var in _vars_in(loaded):
                shares.mark(var, node_of(var), share)

    def close(self) -> None:
        shares.end_batches(self)


def _emptied(batch: Any) -> Any:
    """A batch of one sample, without it."""
    if isinstance(batch, np.ndarray | Var):
        return batch[:0] if tuple(batch.shape)[:1] == (1,) else batch
    if isinstance(batch, dict):
        return {key: _emptied(value) for key, value in batch.items()}
    if not isinstance(batch, list | tuple):
        return batch
    if len(batch) == 1 and not isinstance(batch[0], np.ndarray | Var | list | tuple | dict):
        return batch[:0]
    fields = list(map(_emptied, batch))
    return type(batch)(*fields) if hasattr(batch, "_fields") else type(batch)(fields)


def _vars_in(batch: Any) -> Iterator[Var]:
    if isinstance(batch, Var):
        yield batch
    elif isinstance(batch, dict | list | tuple):
        for item in batch.values() if isinstance(batch, dict) else batch:
            yield from _vars_in(item)
