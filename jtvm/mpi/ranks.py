"""Which rank this is, and ways to wait for the others or to do without them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from jtvm.backends.ranks.job import job
from jtvm.ops.collectives import checked_rank
from jtvm.runtime.collectives import tell

if TYPE_CHECKING:
    from jtvm.backends.ranks.world import World

P = ParamSpec("P")
R = TypeVar("R")


def world_rank() -> int:
    """This process's number among all ranks, from 0."""
    return job.rank


def world_size() -> int:
    """The number of ranks, which is 1 outside `mpiexec`."""
    return job.size


def local_rank() -> int:
    """This rank's number among those of its machine."""
    return job.local_rank


def local_size() -> int:
    """The number of ranks on this machine."""
    return job.local_size


def mpi_barrier() -> None:
    """Wait until every rank has come here."""
    tell("mpi_barrier", None)


class single_process_scope:
    """Inside, jtvm acts as it does outside `mpiexec`: nothing is split, averaged or exchanged.

    A function that it decorates runs on `rank` alone, and gives None elsewhere. As a `with` block
    it gives whether this is that rank.
    """

    def __init__(self, rank: int = 0) -> None:
        self._rank = checked_rank("single_process_scope", rank)
        self._outer: list[World | None] = []

    def __enter__(self) -> bool:
        self._outer.append(job.world)
        job.use(None)
        return job.rank == self._rank

    def __exit__(self, *exception: object) -> None:
        job.use(self._outer.pop())

    def __call__(self, function: Callable[P, R]) -> Callable[P, R | None]:
        @functools.wraps(function)
        def scoped(*args: P.args, **kwargs: P.kwargs) -> R | None:
            with self as is_chosen:
                return function(*args, **kwargs) if is_chosen else None

        return scoped
