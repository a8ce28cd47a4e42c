"""NCCL's communicator of all ranks, from its making to its end, and the thread that watches it."""

from __future__ import annotations

import contextlib
import ctypes
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from jtvm.backends.cuda.libraries import result_of
from jtvm.backends.cuda.nccl_api import UniqueId, error_for, nccl
from jtvm.errors import CollectiveError, JtvmError
from jtvm.settings import flags

if TYPE_CHECKING:
    from jtvm.backends.cuda.gpu import Gpu
    from jtvm.backends.ranks.world import World

_SECONDS_BETWEEN_LOOKS = 0.25


def _agreed_id(world: World, gpu: Gpu) -> UniqueId:
    """What keeps any rank from joining is raised on all, since NCCL would wait for that one."""
    unique, fault = UniqueId(), None
    try:
        library = nccl()
        if world.rank == 0:
            with gpu:
                library.ncclGetUniqueId(ctypes.byref(unique))
    except JtvmError as error:
        fault = str(error)
    ids, uuids, faults = zip(*world.gather((bytes(unique), gpu.uuid, fault)), strict=True)
    for rank, (uuid, cause) in enumerate(zip(uuids, faults, strict=True)):
        if cause:
            raise CollectiveError(f"rank {rank} cannot use NCCL: {cause}")
        if (first := uuids.index(uuid)) != rank:
            raise CollectiveError(
                f"ranks {first} and {rank} use the same GPU, and NCCL needs one for each. Start no "
                "more ranks on a machine than it has GPUs, and leave the flag device_id unset"
            )
    return UniqueId.from_buffer_copy(ids[0])


class Communicator:
    """Making one is a collective.

    NCCL's kernels spin for as long as a peer is missing, and a host that waits for them is stuck in
    the driver. Aborting the communicator would free it, but to read unfinished results. So a thread
    ends the job instead.
    """

    def __init__(self, world: World, gpu: Gpu) -> None:
        unique = _agreed_id(world, gpu)
        self._world, self._gpu, self.library, self.handle = world, gpu, nccl(), 0
        # One thread at a time may use a communicator.
        self._in_use = threading.Lock()
        self._latest, self._limit = "", 0.0
        self._has_ended = threading.Event()
        threading.Thread(target=self._watch, name="jtvm-nccl-watchdog", daemon=True).start()
        with self._using("ncclCommInitRank"):
            join = self.library.ncclCommInitRank
            self.handle = result_of(join, ctypes.c_void_p, world.size, unique, world.rank)
        world.at_clean_end.append(self._close)

    @contextlib.contextmanager
    def _using(self, purpose: str) -> Iterator[None]:
        with self._gpu, self._in_use:
            self._latest, self._limit = purpose, flags.mpi_timeout
            yield

    @contextlib.contextmanager
    def group(self, purpose: str) -> Iterator[None]:
        """The calls inside are queued at its end, as one operation."""
        with self._using(purpose):
            self.library.ncclGroupStart()
            try:
                yield
            except BaseException:
                with contextlib.suppress(CollectiveError):
                    self.library.ncclGroupEnd()
                raise
            self.library.ncclGroupEnd()

    def _close(self) -> None:
        self._gpu.synchronize()
        with self._using("ncclCommDestroy"):
            self._check()
            handle, self.handle = self.handle, 0
            self.library.ncclCommDestroy(handle)
        self._has_ended.set()

    def _check(self) -> None:
        status = ctypes.c_int()
        self.library.ncclCommGetAsyncError(self.handle, ctypes.byref(status))
        if status.value:
            raise error_for(self.library, self._latest, status.value)

    def _watch(self) -> None:
        last_free = time.monotonic()
        while not self._has_ended.wait(_SECONDS_BETWEEN_LOOKS):
            if self._gpu.is_free_within(_SECONDS_BETWEEN_LOOKS):
                last_free = time.monotonic()
            if fault := self._fault(time.monotonic() - last_free):
                self._world.abort(fault)
                return

    def _fault(self, waited: float) -> str | None:
        rank = self._world.rank
        if 0 < self._limit < waited:
            return (
                f"rank {rank} has waited {self._limit} s for {self._gpu}, whose last collective is "
                f"{self._latest}. Another rank has stopped, or cannot be reached; if one is only "
                "slow, raise the flag mpi_timeout"
            )
        if self._in_use.acquire(blocking=False):
            try:
                if self.handle:
                    self._check()
            except CollectiveError as error:
                return f"on rank {rank}, {error}"
            finally:
                self._in_use.release()
        return None
