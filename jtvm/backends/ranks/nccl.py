"""Collectives on a GPU's memory, by NCCL. They are only queued, so the host does not wait."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from jtvm.backends.buffer import Buffer
from jtvm.backends.cuda import nccl_api as api
from jtvm.backends.ranks.communicator import Communicator
from jtvm.backends.ranks.transport import Collective
from jtvm.ir.dtypes import ITEMSIZE

if TYPE_CHECKING:
    from jtvm.backends.cuda.gpu import Gpu
    from jtvm.backends.ranks.world import World

# For sums. What is only moved goes as bytes.
_TYPES = {
    "int32": api.ncclInt32,
    "uint32": api.ncclUint32,
    "int64": api.ncclInt64,
    "uint64": api.ncclUint64,
    "float32": api.ncclFloat32,
    "float64": api.ncclFloat64,
}


def _pieces(buffer: Buffer, counts: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """The rank, the address and the elements of each that is not empty."""
    starts = itertools.accumulate(counts, initial=0)
    for rank, (start, count) in enumerate(zip(starts, counts, strict=False)):
        if count:
            yield rank, buffer.address + start * ITEMSIZE[buffer.dtype], count


class NcclTransport:
    """`run` uses the kernels' stream, and sums one of their own.

    Each of the two follows the other where it takes over, so that the communicator never has two
    operations under way, and the pool can go on treating all work as that of one stream.
    """

    name = "nccl"
    needs_polling = False

    def __init__(self, world: World, gpu: Gpu) -> None:
        self._gpu, self._rank = gpu, world.rank
        self._communicator = Communicator(world, gpu)
        self._nccl = self._communicator.library
        with gpu:
            self._side_stream = gpu.new_stream()
        # Until the kernels' stream follows their sums, the pool must not get them back.
        self._summing: list[Buffer] = []

    def run(self, collective: Collective, source: Buffer, target: Buffer) -> None:
        kind = collective.kind
        if not (source.size or target.size):
            return
        if kind == "reduce" and self._rank != collective.root:
            self._gpu.copier.clear(target.address, target.nbytes)
        queue = self._sum if kind in ("all_reduce", "reduce", "reduce_scatter") else self._move
        with self._communicator.group(f"nccl_{kind}"):
            queue(collective, source, target, (self._communicator.handle, self._gpu.stream))

    def _sum(
        self, collective: Collective, source: Buffer, target: Buffer, where: tuple[int, int]
    ) -> None:
        nccl, (kind, root, sent, _) = self._nccl, collective
        ends, how = (source.address, target.address), (_TYPES[source.dtype], api.ncclSum)
        if kind == "all_reduce":
            nccl.ncclAllReduce(*ends, source.size, *how, *where)
        elif kind == "reduce_scatter" and len(set(sent)) == 1:
            nccl.ncclReduceScatter(*ends, target.size, *how, *where)
        else:
            whole = [(root, source.address, source.size)]
            for owner, address, count in whole if kind == "reduce" else _pieces(source, sent):
                result = target.address if owner == self._rank else None
                nccl.ncclReduce(address, result, count, *how, owner, *where)

    def _move(
        self, collective: Collective, source: Buffer, target: Buffer, where: tuple[int, int]
    ) -> None:
        nccl, (kind, root, sent, received) = self._nccl, collective
        byte, width = api.ncclUint8, ITEMSIZE[source.dtype]
        if kind == "broadcast":
            nccl.ncclBroadcast(source.address, target.address, source.nbytes, byte, root, *where)
        elif kind == "all_gather" and len(set(received)) == 1:
            nccl.ncclAllGather(source.address, target.address, source.nbytes, byte, *where)
        elif kind == "all_gather":
            for owner, address, count in _pieces(target, received):
                nccl.ncclBroadcast(source.address, address, count * width, byte, owner, *where)
        else:
            # All ranks would have to choose ncclAlltoAll, and none knows what the others exchange.
            for peer, address, count in _pieces(source, sent):
                nccl.ncclSend(address, count * width, byte, peer, *where)
            for peer, address, count in _pieces(target, received):
                nccl.ncclRecv(address, count * width, byte, peer, *where)

    def start_sum(self, buffers: Sequence[Buffer]) -> None:
        self._summing += buffers
        self._gpu.follow(self._gpu.mark(), self._side_stream)
        where = self._communicator.handle, self._side_stream
        with self._communicator.group("nccl_all_reduce"):
            for buffer in buffers:
                data = buffer.address, buffer.address, buffer.size, _TYPES[buffer.dtype]
                self._nccl.ncclAllReduce(*data, api.ncclSum, *where)

    def progress(self) -> None:
        """The GPU needs no help."""

    def finish(self) -> None:
        self._gpu.follow(self._gpu.mark(self._side_stream))
        self._summing.clear()
