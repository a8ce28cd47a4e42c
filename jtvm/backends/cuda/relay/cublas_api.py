"""The functions and constants of `cublas_api.h` that jtvm uses."""

from __future__ import annotations

import functools
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p

from jtvm.backends.cuda.libraries import Library, Signatures
from jtvm.errors import DeviceError, DeviceMemoryError

CUBLAS_STATUS_ALLOC_FAILED = 3
CUBLAS_OP_N = 0
CUBLAS_OP_T = 1
CUBLAS_GEMM_DEFAULT = -1
CUBLAS_DEFAULT_MATH = 0
CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
CUBLAS_COMPUTE_32F = 68
CUBLAS_COMPUTE_64F = 70
CUBLAS_COMPUTE_32F_FAST_TF32 = 77
CUDA_R_32F = 0
CUDA_R_64F = 1
CUDA_R_16F = 2
CUDA_R_16BF = 14

_Handle = c_void_p
# Its address, its type, its leading dimension and the stride of its batch.
_MATRIX = [c_void_p, c_int, c_int64, c_int64]

CHECKED: Signatures = {
    "cublasCreate_v2": [POINTER(_Handle)],
    "cublasSetStream_v2": [_Handle, c_void_p],
    "cublasSetWorkspace_v2": [_Handle, c_void_p, c_size_t],
    "cublasSetMathMode": [_Handle, c_int],
    "cublasGemmStridedBatchedEx_64": [
        *[_Handle, c_int, c_int, c_int64, c_int64, c_int64],
        *[c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX],
        *[c_int64, c_int, c_int],
    ],
}
UNCHECKED: Signatures = {
    "cublasGetStatusName": [c_char_p, c_int],
    "cublasGetStatusString": [c_char_p, c_int],
}


def error_for(cublas: Library, function: str, status: int) -> Exception:
    cause = b"%s, %s" % (cublas.cublasGetStatusName(status), cublas.cublasGetStatusString(status))
    kind = DeviceMemoryError if status == CUBLAS_STATUS_ALLOC_FAILED else DeviceError
    return kind(f"{function} failed: {cause.decode(errors='replace')}")


@functools.cache
def cublas() -> Library:
    return Library("cublas", CHECKED, UNCHECKED, error_for)
