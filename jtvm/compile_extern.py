"""`jt.compile_extern`: where Jittor's programs look for the libraries that were found.

jtvm calls NVIDIA's libraries by itself and has no handles to them, so those are None.
"""

from __future__ import annotations

import importlib.util as _imports

from jtvm import mpi as mpi
from jtvm import mpi_ops as mpi_ops
from jtvm.backends.ranks.job import job as _job
from jtvm.runtime import cuda_flags as _cuda_flags

cublas = cudnn = cufft = curand = cusparse = cutt = nccl = None
cub_ops = cublas_ops = cudnn_ops = cufft_ops = curand_ops = cusparse_ops = None
cutt_ops = nccl_ops = None
rank, world_size = _job.rank, _job.size


def __getattr__(name: str) -> object:
    """Libraries are not loaded until they are asked for. `mkl_ops` is None without oneDNN."""
    if name == "has_cuda":
        return _cuda_flags.has_cuda()
    if name == "has_mpi":
        return _imports.find_spec("mpi4py") is not None
    if name == "in_mpi":
        return _job.world is not None
    if name != "mkl_ops":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from jtvm.backends.relay.onednn import OneDnn
    from jtvm.ops import mkl

    return None if OneDnn().absence() else mkl
