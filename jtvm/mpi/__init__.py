"""Training across the processes of `mpiexec`. Outside it there is one rank."""

from jtvm import mpi_ops as ops
from jtvm.mpi.in_place import broadcast, var_all_reduce, var_broadcast, var_reduce
from jtvm.mpi.ranks import (
    local_rank,
    local_size,
    mpi_barrier,
    single_process_scope,
    world_rank,
    world_size,
)
from jtvm.mpi.samples import batch_mean, set_sample_count
from jtvm.mpi_ops import (
    mpi_all_gather,
    mpi_all_reduce,
    mpi_all_to_all,
    mpi_broadcast,
    mpi_reduce,
    mpi_reduce_scatter,
)

__all__ = [
    "batch_mean",
    "broadcast",
    "local_rank",
    "local_size",
    "mpi_all_gather",
    "mpi_all_reduce",
    "mpi_all_to_all",
    "mpi_barrier",
    "mpi_broadcast",
    "mpi_reduce",
    "mpi_reduce_scatter",
    "ops",
    "set_sample_count",
    "single_process_scope",
    "var_all_reduce",
    "var_broadcast",
    "var_reduce",
    "world_rank",
    "world_size",
]
