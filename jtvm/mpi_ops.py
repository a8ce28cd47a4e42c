"""The collectives. Each is also a method of `Var`."""

from jtvm.ops.collectives import (
    mpi_all_gather,
    mpi_all_reduce,
    mpi_all_to_all,
    mpi_broadcast,
    mpi_reduce,
    mpi_reduce_scatter,
)

__all__ = [
    "mpi_all_gather",
    "mpi_all_reduce",
    "mpi_all_to_all",
    "mpi_broadcast",
    "mpi_reduce",
    "mpi_reduce_scatter",
]
