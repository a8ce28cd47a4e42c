"""Batches of matrix products, by cuBLAS."""

from __future__ import annotations

import ctypes
import functools
import itertools
import operator
from collections.abc import Sequence
from ctypes import c_double, c_float, c_uint64, c_void_p

from jtvm.backends.cuda.gpu import Gpu
from jtvm.backends.cuda.libraries import result_of
from jtvm.backends.cuda.relay import cublas_api as api
from jtvm.backends.cuda.relay.addresses import Address, words_read_by
from jtvm.ir.dtypes import ITEMSIZE
from jtvm.schedules.cuda.relay.gemm import Gemm, Strides

_TYPES = {
    "float16": api.CUDA_R_16F,
    "bfloat16": api.CUDA_R_16BF,
    "float32": api.CUDA_R_32F,
    "float64": api.CUDA_R_64F,
}
# What NVIDIA advises from Hopper on. Earlier GPUs need less.
_WORKSPACE_BYTES = 32 << 20
_HOPPER = 90


@functools.cache
def _handle_of(gpu: Gpu) -> int:
    """With a workspace of its own it allocates nothing during a capture, and is repeatable."""
    cublas, nbytes = api.cublas(), _WORKSPACE_BYTES // (1 if gpu.target.arch >= _HOPPER else 4)
    mode = api.CUBLAS_DEFAULT_MATH | api.CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
    with gpu:
        handle = result_of(cublas.cublasCreate_v2, c_void_p)
        cublas.cublasSetMathMode(handle, mode)
        # Setting the stream forgets the workspace.
        cublas.cublasSetStream_v2(handle, gpu.stream)
        workspace = result_of(gpu.cuda.cuMemAlloc_v2, c_uint64, nbytes)
        cublas.cublasSetWorkspace_v2(handle, workspace, nbytes)
    return handle


def _transposed(strides: Strides) -> Strides:
    return Strides(strides.batches, strides.column, strides.row)


def _operation_on(strides: Strides) -> int:
    """cuBLAS's matrices are column-major."""
    return api.CUBLAS_OP_N if strides.row == 1 else api.CUBLAS_OP_T


class GemmRoutine:
    workspace_bytes = 0

    def __init__(self, gpu: Gpu, gemm: Gemm, addresses: Sequence[Address], has_tf32: bool) -> None:
        self.words = words_read_by(addresses)
        strides, rows, columns = gemm.strides, gemm.rows, gemm.columns
        # A row-major result is the column-major `b.T @ a.T`.
        if strides[2].row != 1:
            strides = tuple(_transposed(strides[n]) for n in (1, 0, 2))
            addresses, rows, columns = [addresses[n] for n in (1, 0, 2)], columns, rows
        self._addresses = addresses
        dtypes = (gemm.dtype, gemm.dtype, gemm.result_dtype)
        self._matrices = [
            (_TYPES[dtype], max(x.row, x.column), x.batches[-1])
            for dtype, x in zip(dtypes, strides, strict=True)
        ]
        # For each call, how many bytes into the three tensors it starts.
        self._starts = [
            [
                ITEMSIZE[dtype] * sum(map(operator.mul, point, x.batches))
                for dtype, x in zip(dtypes, strides, strict=True)
            ]
            for point in itertools.product(*map(range, gemm.batches[:-1]))
        ]
        is_double = gemm.dtype == "float64"
        self._one, self._zero = (
            ctypes.pointer((c_double if is_double else c_float)(x)) for x in (1, 0)
        )
        single = api.CUBLAS_COMPUTE_32F_FAST_TF32 if has_tf32 else api.CUBLAS_COMPUTE_32F
        compute = api.CUBLAS_COMPUTE_64F if is_double else single
        self._last = (gemm.batches[-1], compute, api.CUBLAS_GEMM_DEFAULT)
        self._multiply = functools.partial(
            api.cublas().cublasGemmStridedBatchedEx_64,
            _handle_of(gpu),
            *map(_operation_on, strides[:2]),
            *(rows, columns, gemm.depth, self._one),
        )

    def run(self, words: Sequence[int]) -> None:
        a, b, c = (address.at(words) for address in self._addresses)
        of_a, of_b, of_c = self._matrices
        for in_a, in_b, in_c in self._starts:
            self._multiply(
                a + in_a, *of_a, b + in_b, *of_b, self._zero, c + in_c, *of_c, *self._last
            )
