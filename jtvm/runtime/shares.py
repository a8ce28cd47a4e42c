"""How much of the global batch this rank has, by which its loss is weighted."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from jtvm.backends.ranks.job import job
from jtvm.graph.autodiff import history_of
from jtvm.graph.node import Node
from jtvm.graph.walk import in_order


class Share(NamedTuple):
    """This rank's samples, and those of all. None stands for a batch that is split evenly."""

    own: int
    total: int


def even_sizes(count: int, ranks: int) -> tuple[int, ...]:
    """What each rank gets of so many. The first ones take what does not divide."""
    least, left = divmod(count, ranks)
    return tuple(least + (rank < left) for rank in range(ranks))


def share_of(sizes: tuple[int, ...]) -> Share | None:
    return None if len(set(sizes)) == 1 else Share(sizes[job.rank], sum(sizes))


# That of the latest batch from each source that is under way. The newest is last.
_latest: dict[object, Share | None] = {}
# By the id of its node, that of each Var of a batch, which may be trained on later.
_marked: dict[int, Share | None] = {}


def begin_batch(source: object, share: Share | None) -> None:
    end_batches(source)
    _latest[source] = share


def end_batches(source: object) -> None:
    _latest.pop(source, None)


def mark(holder: object, node: Node, share: Share | None) -> None:
    """For as long as the `holder` lives."""
    _marked[node.id] = share
    weakref.finalize(holder, _marked.pop, node.id, None).atexit = False


def _newest() -> Share | None:
    return next(reversed(_latest.values()), None)


def share_behind(loss: Node) -> Share | None:
    """That of the batch which the loss was computed from, or else that of the newest batch."""
    newest = _newest()
    if newest is None and not any(_marked.copy().values()):
        return None
    saved = chain.from_iterable(tape.saved for tape in history_of(loss.tape))
    found = [_marked[node.id] for node in in_order([loss, *saved]) if node.id in _marked]
    return newest if not found or newest in found else found[-1]


def weight_of(share: Share | None) -> float:
    """The mean of the ranks' weights is 1."""
    return 1.0 if share is None else share.own * job.size / share.total


def shares_around(inputs: Iterable[Node]) -> tuple[object, ...]:
    """For `jit`: all that `share_behind` can depend on in a call with these arguments."""
    return _newest(), *(_marked.get(node.id, "unmarked") for node in inputs)
