"""What carries collectives: MPI for the host's memory, and NCCL for a GPU's."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from jtvm.backends.buffer import Buffer
from jtvm.errors import CollectiveError

if TYPE_CHECKING:
    from jtvm.backends.cuda.gpu import Gpu
    from jtvm.backends.ranks.world import World

Kind = Literal["all_reduce", "reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all"]


class Collective(NamedTuple):
    """One exchange of flat buffers. The kinds that reduce take sums, of 32 or 64 bits.

    `sent` has the elements of the source that go to each rank, for `reduce_scatter` and
    `all_to_all`. `received` has those that come from each, for `all_gather` and `all_to_all`.
    """

    kind: Kind
    root: int = 0
    sent: tuple[int, ...] = ()
    received: tuple[int, ...] = ()


class Transport(Protocol):
    """The ranks have met before each `run`, and before the first `start_sum` of a `finish`."""

    # The prefix of its collectives in the log.
    name: str
    # Whether sums move only while `progress` is called.
    needs_polling: bool

    def run(self, collective: Collective, source: Buffer, target: Buffer) -> None:
        """Later kernels see the result. Away from its root, `reduce` gives zeros."""

    def start_sum(self, buffers: Sequence[Buffer]) -> None:
        """Begin to sum each over the ranks, in place, beside the kernels that come next."""

    def progress(self) -> None: ...

    def finish(self) -> None:
        """Later kernels see all the sums that were begun."""


_gpus: dict[World, Gpu] = {}


@functools.cache
def transport_for(world: World, gpu: Gpu | None) -> Transport:
    """The first call for a GPU is a collective, so the ranks must have met."""
    if gpu is None:
        from jtvm.backends.ranks.host import HostTransport

        return HostTransport(world)
    from jtvm.backends.ranks.nccl import NcclTransport

    # A second communicator needs all ranks, and those that keep their GPU would not come.
    if (first := _gpus.setdefault(world, gpu)) is not gpu:
        raise CollectiveError(
            f"rank {world.rank} has used {first} for collectives, and now gives one a Var on "
            f"{gpu}. Each rank's collectives must stay on one GPU"
        )
    return NcclTransport(world, gpu)
