"""Collectives on the host's memory, by MPI."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from jtvm.backends.buffer import Buffer
from jtvm.backends.ranks.transport import Collective
from jtvm.backends.ranks.world import World

# Smaller buffers are summed together, in a copy, since a message costs more than that does.
_SMALLEST_ALONE_BYTES = 1 << 17

Flat = NDArray[Any]


def _as_words(buffer: Buffer) -> Flat:
    """MPI knows no 16-bit floats, and need not know what it only moves."""
    elements = buffer.elements()
    return elements.view(f"u{elements.itemsize}")


class HostTransport:
    name = "mpi"
    needs_polling = True

    def __init__(self, world: World) -> None:
        self._world, self._comm = world, world.comm
        self._requests: list[MPI.Request] = []
        # Each copy that is being summed, with the arrays that it was joined from.
        self._joined: list[tuple[Flat, list[Flat]]] = []

    def run(self, collective: Collective, source: Buffer, target: Buffer) -> None:
        comm, (kind, root, sent, received) = self._comm, collective
        if kind == "all_reduce":
            request = comm.Iallreduce(source.elements(), target.elements())
        elif kind == "reduce":
            target.elements()[:] = 0
            request = comm.Ireduce(source.elements(), target.elements(), root=root)
        elif kind == "reduce_scatter":
            request = comm.Ireduce_scatter(source.elements(), target.elements(), sent)
        elif kind == "broadcast":
            if self._world.rank == root:
                target.elements()[:] = source.elements()
            request = comm.Ibcast(_as_words(target), root)
        elif kind == "all_gather":
            request = comm.Iallgatherv(_as_words(source), [_as_words(target), list(received)])
        else:
            request = comm.Ialltoallv(
                [_as_words(source), list(sent)], [_as_words(target), list(received)]
            )
        self._world.wait([request])

    def start_sum(self, buffers: Sequence[Buffer]) -> None:
        arrays: list[Flat] = []
        small: defaultdict[str, list[Flat]] = defaultdict(list)
        for buffer in buffers:
            is_small = buffer.nbytes < _SMALLEST_ALONE_BYTES
            (small[buffer.dtype] if is_small else arrays).append(buffer.elements())
        for parts in small.values():
            arrays.append(np.concatenate(parts))
            self._joined.append((arrays[-1], parts))
        self._requests += (self._comm.Iallreduce(MPI.IN_PLACE, array) for array in arrays)

    def progress(self) -> None:
        if self._requests and MPI.Request.Testall(self._requests):
            self._requests.clear()

    def finish(self) -> None:
        self._world.wait(self._requests)
        for whole, parts in self._joined:
            start = 0
            for part in parts:
                part[:] = whole[start : start + part.size]
                start += part.size
        self._requests, self._joined = [], []
