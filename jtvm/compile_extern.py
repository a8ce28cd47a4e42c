"""`jt.compile_extern`: where Jittor's programs look for the libraries that were found.

jtvm calls NVIDIA's libraries by itself and has no handles to them, so those are None.
"""

from __future__ import annotations

from jtvm.runtime import cuda_flags as _cuda_flags

cublas = cudnn = cufft = curand = cusparse = cutt = nccl = None
cub_ops = cublas_ops = cudnn_ops = cufft_ops = curand_ops = cusparse_ops = None
cutt_ops = nccl_ops = None
has_mpi = False
mpi = mpi_ops = None


def __getattr__(name: str) -> object:
    """Libraries are not loaded until they are asked for. `mkl_ops` is None without oneDNN."""
    if name == "has_cuda":
        return _cuda_flags.has_cuda()
    if name != "mkl_ops":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from jtvm.backends.relay.onednn import OneDnn
    from jtvm.ops import mkl

    return None if OneDnn().absence() else mkl
