"""This process's place in an MPI job, from the import of jtvm to the end of the program."""

from __future__ import annotations

import atexit
import contextlib
import importlib.util
import os
import secrets
import sys
from collections import Counter
from types import TracebackType
from typing import TYPE_CHECKING, Any

from jtvm.errors import CollectiveError

if TYPE_CHECKING:
    from jtvm.backends.ranks.world import World

# Where MPICH and its kin, Open MPI, and MVAPICH say how many processes they started.
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")
# A rank's children inherit those variables, and must not take its place.
_OWNER = "JTVM_MPI_OWNER"


def usable_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


class Job:
    """Outside `mpiexec`, one of a single rank."""

    def __init__(self) -> None:
        self.rank = self.local_rank = 0
        self.size = self.local_size = 1
        # This rank's part of the cores that it may use, which others may be using too.
        self.cores: int | None = None
        self.first_seed = secrets.randbits(31)
        # None outside `mpiexec`, in a rank's children, and under `single_process_scope`.
        self.world: World | None = None
        # Whether there are other ranks to work with now.
        self.is_shared = False
        # `rank` and `size` among those that take part in a collective now.
        self.place, self.peers = 0, 1

    def use(self, world: World | None) -> None:
        self.world = world
        self.place, self.peers = (world.rank, world.size) if world else (0, 1)
        self.is_shared = self.peers > 1

    def join(self, expected_size: int) -> None:
        from jtvm.backends.ranks.world import World

        os.environ[_OWNER] = str(os.getpid())
        world = World()
        if world.size != expected_size:
            raise CollectiveError(
                f"mpiexec started {expected_size} processes, but MPI finds {world.size}: mpi4py "
                f"has loaded {world.library}, which is not the MPI of that mpiexec"
            )
        _watch_over(world)
        self.rank, self.size = world.rank, world.size
        mine = usable_cores()
        self.local_rank, neighbours = world.on_this_machine(mine)
        users = Counter(core for cores in neighbours for core in cores)
        self.local_size = len(neighbours)
        self.cores = max(int(sum(1 / users[core] for core in mine) + 1e-6), 1)
        world.meet("the import of jtvm")
        self.first_seed = world.gather(self.first_seed)[0]
        self.use(world)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: self.use(None))


def _watch_over(world: World) -> None:
    """An uncaught error ends every rank. One that just ends tells those that wait for it."""
    earlier_hook, process = sys.excepthook, os.getpid()

    def abort(kind: type[BaseException], error: Any, traceback: TracebackType | None) -> None:
        try:
            earlier_hook(kind, error, traceback)
        finally:
            if os.getpid() == process:
                cause = f"rank {world.rank} raised {kind.__name__}: {error}"
                world.abort(cause.removesuffix(": "))

    def leave() -> None:
        if os.getpid() == process:
            world.leave()

    sys.excepthook = abort
    atexit.register(leave)


def _launched_size() -> int | None:
    if os.environ.get("use_mpi") == "0":  # noqa: SIM112  # Jittor's spelling
        return None
    if os.environ.get(_OWNER, str(os.getpid())) != str(os.getpid()):
        return None
    # Slurm's PMIx gives no size of its own.
    for name in (*_SIZES, *(["SLURM_STEP_NUM_TASKS"] if "PMIX_RANK" in os.environ else [])):
        with contextlib.suppress(KeyError, ValueError):
            return int(os.environ[name])
    return None


def _started() -> Job:
    started, size = Job(), _launched_size()
    if size is not None and importlib.util.find_spec("mpi4py"):
        started.join(size)
    elif size is not None and size > 1:
        raise CollectiveError(
            f"this is one of {size} MPI processes, but mpi4py is not installed. Install it with "
            '`pip install "jtvm[mpi]"`, or set use_mpi=0 to have each process run by itself'
        )
    return started


job = _started()
