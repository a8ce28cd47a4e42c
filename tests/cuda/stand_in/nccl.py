"""NCCL's executing calls, decoded from their raw arguments. The data travels by MPI.

A stream of the stand-in runs only when its host waits. A real one runs by itself, and a peer relies
on that, so a thread runs this rank's operations once another rank has come to them.
"""

import collections
import ctypes
import dataclasses
import os
import re
import threading
import time
from ctypes import POINTER, c_int, c_size_t, c_void_p
from typing import NamedTuple

import numpy as np

from tests.cuda.stand_in.control import native, stand_in
from tests.cuda.stand_in.vendor import (
    DeviceArray,
    Handle,
    Vendor,
    current_device,
    enumerators,
    exported,
    require,
)

_HEADER = "nccl.h"
_DATA, _WHERE = (c_void_p, c_void_p, c_size_t, c_int), (c_void_p, c_void_p)
# The kind of the peer's call that each kind meets. All others are collectives.
_PARTNERS = {"Send": "Recv", "Recv": "Send"}
_TAGS = {"Send": 1, "Recv": 2}
_NAP_SECONDS = 0.001

_communicators = {}


class _Id(ctypes.Structure):
    _fields_ = (("data", ctypes.c_ubyte * 128),)


def _dtype(code):
    known = enumerators(_HEADER, "nccl").items()
    found = [x for x, n in known if n == code and re.fullmatch(r"(Int|Uint|Float)\d+", x)]
    require(found, "InvalidArgument", f"{code} is no type that the stand-in knows")
    return np.dtype(found[0].lower())


class Operation(NamedTuple):
    """What was queued together, and how many kernels and cuBLAS calls had been queued before."""

    calls: tuple
    stream: int
    launches: int
    products: int


@dataclasses.dataclass
class _Call:
    kind: str
    count: int
    dtype: np.dtype
    # The root, or the peer.
    other: int | None
    source: DeviceArray | None
    target: DeviceArray | None

    def peers(self, size):
        return [self.other] if self.kind in _PARTNERS else range(size)

    def terms(self, as_kind):
        """What the other side must have said too."""
        return as_kind, self.count, self.dtype, None if self.kind in _PARTNERS else self.other

    def result(self, sources, rank):
        if self.kind in ("AllGather", "Recv"):
            return np.concatenate(sources)
        if self.kind == "Broadcast":
            return sources[self.other]
        total = np.sum(sources, axis=0, dtype=self.dtype)
        return total.reshape(-1, self.count)[rank if self.kind == "ReduceScatter" else 0]


@dataclasses.dataclass
class _Job:
    communicator: int
    serial: int
    calls: list

    def run(self):
        own = _communicators[self.communicator]
        assert self.serial == own.finished, "no event orders two operations of a communicator"
        for call in self.calls:
            message = call.terms(call.kind), call.source and call.source.opened().copy()
            for peer in call.peers(own.size):
                own.send(message, peer, _TAGS.get(call.kind, 0))
        for call in self.calls:
            partner = _PARTNERS.get(call.kind, call.kind)
            heard = [own.receive(peer, _TAGS.get(partner, 0)) for peer in call.peers(own.size)]
            assert all(terms == call.terms(partner) for terms, _ in heard), (call, heard)
            if call.target:
                call.target.opened()[:] = call.result([data for _, data in heard], own.rank)
        own.end_operation()


class _Communicator(Handle):
    def join(self, size, rank, unique, is_own_id):
        self.size, self.rank, self.queued, self.finished = size, rank, 0, 0
        self._to_self = collections.defaultdict(collections.deque)
        # An event behind each operation.
        self._ends, self._requests = [], []
        self._has_left, self._helper = threading.Event(), None
        members = [(unique, is_own_id, size, rank, self.device)]
        if size > 1:
            from mpi4py import MPI

            self._mpi = MPI.COMM_WORLD.Dup()
            members = self._mpi.allgather(members[0])
            self._helper = threading.Thread(target=self._keep_up, daemon=True)
            self._helper.start()
        ids, makers, sizes, ranks, devices = zip(*members, strict=True)
        require(len(set(ids)) == 1 and any(makers), "InvalidArgument", "the ids are not one")
        is_whole = set(sizes) == {size} and ranks == tuple(range(size))
        require(is_whole, "InvalidArgument", "the ranks are not those of the job")
        require(len(set(devices)) == size, "InvalidUsage", "Duplicate GPU detected")

    def _keep_up(self):
        while not self._has_left.wait(_NAP_SECONDS):
            ends = self._ends[self.finished :]
            if ends and self._mpi.Iprobe():
                # The second query of an event runs what comes before it.
                native().cuEventQuery(ends[0])

    def leave(self):
        self._has_left.set()
        if self._helper:
            self._helper.join()

    def queue(self, calls, stream):
        self.set_stream(stream)
        require(not native().standInIsCapturing(), "InvalidUsage", "a stream is capturing")
        self.submit(_Job(id(self), self.queued, calls))
        self.queued += 1
        end = c_void_p()
        native().cuEventCreate(ctypes.byref(end), 0)
        native().cuEventRecord(end, c_void_p(stream))
        self._ends.append(end)

    def send(self, message, peer, tag):
        if peer == self.rank:
            self._to_self[tag].append(message)
        else:
            self._requests.append(self._mpi.isend(message, peer, tag))

    def receive(self, peer, tag):
        if peer == self.rank:
            return self._to_self[tag].popleft()
        while not self._mpi.Iprobe(peer, tag):
            time.sleep(_NAP_SECONDS)
        return self._mpi.recv(source=peer, tag=tag)

    def end_operation(self):
        while self._requests:
            self._requests.pop().wait()
        self.finished += 1


class Nccl(Vendor):
    def __init__(self, real):
        statuses = enumerators(_HEADER, "nccl")
        statuses |= {
            "INTERNAL_ERROR": statuses["InternalError"],
            "EXECUTION_FAILED": statuses["UnhandledCudaError"],
            "NOT_INITIALIZED": statuses["InvalidArgument"],
        }
        super().__init__(real, ("ncclGetVersion", "ncclGetErrorString"), statuses)
        self._ids, self._depth, self._group = set(), 0, []
        # Neither takes the driver's lock, which a host that waits is holding.
        self.ncclGetLastError = ctypes.CFUNCTYPE(c_void_p, c_void_p)(self._last_error)
        asking = ctypes.CFUNCTYPE(c_int, c_void_p, POINTER(c_int))
        self.ncclCommGetAsyncError = asking(self._async_error)

    def _last_error(self, _):
        if not hasattr(self.last, "reason"):
            self.last.reason = ctypes.create_string_buffer(b"")
        return ctypes.addressof(self.last.reason)

    def _async_error(self, communicator, result):
        result[0] = self._statuses[stand_in.nccl_state]
        return 0 if communicator in self._handles else self._statuses["InvalidArgument"]

    @exported(POINTER(_Id))
    def ncclGetUniqueId(self, result):
        unique = bytes(8) + os.urandom(120)
        self._ids.add(unique)
        result[0] = _Id.from_buffer_copy(unique)

    @exported(POINTER(c_void_p), c_int, _Id, c_int)
    def ncclCommInitRank(self, result, size, unique, rank):
        self.create(result, _Communicator)
        own = _communicators[result[0]] = self.handle(result[0])
        own.join(size, rank, bytes(unique), bytes(unique) in self._ids)

    @exported(c_void_p)
    def ncclCommDestroy(self, communicator):
        own = self.handle(communicator)
        require(own.finished == own.queued, "InvalidUsage", "operations are still queued")
        own.leave()
        del self._handles[communicator], _communicators[communicator]

    @exported()
    def ncclGroupStart(self):
        self._depth += 1

    @exported()
    def ncclGroupEnd(self):
        require(self._depth, "InvalidUsage", "not in a group call")
        self._depth -= 1
        self._flush()

    def _flush(self):
        if self._depth or not self._group:
            return
        (places, calls), self._group = zip(*self._group, strict=True), []
        require(len(set(places)) == 1, "InvalidUsage", "a group has one communicator and stream")
        for call in calls:
            others = [
                x for other in calls if other is not call for x in (other.source, other.target)
            ]
            is_apart = not call.target or not any(x and x.overlaps(call.target) for x in others)
            require(is_apart, "InvalidUsage", "a call writes what another of its group uses")
        communicator, stream = places[0]
        self.handle(communicator).queue(list(calls), stream)
        kinds = tuple(call.kind for call in calls)
        before = len(stand_in.launches), len(stand_in.gemms)
        stand_in.collectives.append(Operation(kinds, stream, *before))

    def _add(self, kind, source, target, count, code, op, other, communicator, stream):
        own, dtype = self.handle(communicator), _dtype(code)
        is_sum = op in (None, enumerators(_HEADER, "nccl")["Sum"])
        require(is_sum, "InvalidArgument", "the stand-in only sums")
        require(other is None or 0 <= other < own.size, "InvalidArgument", "there is no such rank")
        require(count, "InvalidArgument", "the stand-in takes no empty call")

        def array(name, address, pieces):
            found = DeviceArray(current_device(), address or 0, dtype, (count * pieces,), (1,))
            found.check(name, dtype.itemsize)
            return found

        is_root, read, written = other == own.rank, None, None
        if kind != "Recv" and (kind != "Broadcast" or is_root):
            read = array("sendbuff", source, own.size if kind == "ReduceScatter" else 1)
        if kind != "Send" and (kind != "Reduce" or is_root):
            written = array("recvbuff", target, own.size if kind == "AllGather" else 1)
        if read and written and read.overlaps(written):
            shift = {"ReduceScatter": 1, "AllGather": -1}.get(kind, 0) * own.rank * count
            is_in_place = target == source + shift * dtype.itemsize
            require(is_in_place, "InvalidArgument", "the buffers overlap, but not in place")
        call = _Call(kind, count, dtype, other, read, written)
        self._group.append(((communicator, stream), call))
        self._flush()

    @exported(*_DATA, c_int, *_WHERE)
    def ncclAllReduce(self, source, target, count, code, op, *where):
        self._add("AllReduce", source, target, count, code, op, None, *where)

    @exported(*_DATA, c_int, c_int, *_WHERE)
    def ncclReduce(self, source, target, count, code, op, root, *where):
        self._add("Reduce", source, target, count, code, op, root, *where)

    @exported(*_DATA, c_int, *_WHERE)
    def ncclReduceScatter(self, source, target, count, code, op, *where):
        self._add("ReduceScatter", source, target, count, code, op, None, *where)

    @exported(*_DATA, c_int, *_WHERE)
    def ncclBroadcast(self, source, target, count, code, root, *where):
        self._add("Broadcast", source, target, count, code, None, root, *where)

    @exported(*_DATA, *_WHERE)
    def ncclAllGather(self, source, target, count, code, *where):
        self._add("AllGather", source, target, count, code, None, None, *where)

    @exported(c_void_p, c_size_t, c_int, c_int, *_WHERE)
    def ncclSend(self, source, count, code, peer, *where):
        self._add("Send", source, None, count, code, None, peer, *where)

    @exported(c_void_p, c_size_t, c_int, c_int, *_WHERE)
    def ncclRecv(self, target, count, code, peer, *where):
        self._add("Recv", None, target, count, code, None, peer, *where)
