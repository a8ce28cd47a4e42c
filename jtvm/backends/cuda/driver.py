"""The functions and constants of `cuda.h` that jtvm uses. They need only the driver."""

from __future__ import annotations

import ctypes
import functools
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p

from jtvm.backends.cuda.libraries import DRIVER, Library, MissingError, Signatures, result_of
from jtvm.errors import DeviceError, DeviceMemoryError

OLDEST_VERSION = 13000

CUDA_ERROR_OUT_OF_MEMORY = 2
CUDA_ERROR_NOT_INITIALIZED = 3
CUDA_ERROR_NO_DEVICE = 100
CUDA_ERROR_NOT_READY = 600
CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
CU_EVENT_DEFAULT = 0
CU_EVENT_DISABLE_TIMING = 2
CU_STREAM_NON_BLOCKING = 1
CU_STREAM_CAPTURE_MODE_RELAXED = 2

_Address, _Handle, _NewHandle = c_uint64, c_void_p, POINTER(c_void_p)

CHECKED: Signatures = {
    "cuInit": [c_uint],
    "cuDriverGetVersion": [POINTER(c_int)],
    "cuDeviceGetCount": [POINTER(c_int)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetName": [c_char_p, c_int, c_int],
    "cuDeviceGetUuid_v2": [c_void_p, c_int],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuDeviceTotalMem_v2": [POINTER(c_size_t), c_int],
    "cuDevicePrimaryCtxRetain": [_NewHandle, c_int],
    "cuCtxPushCurrent_v2": [_Handle],
    "cuCtxPopCurrent_v2": [_NewHandle],
    "cuMemGetInfo_v2": [POINTER(c_size_t), POINTER(c_size_t)],
    "cuMemAlloc_v2": [POINTER(_Address), c_size_t],
    "cuMemFree_v2": [_Address],
    "cuMemHostAlloc": [_NewHandle, c_size_t, c_uint],
    "cuMemFreeHost": [c_void_p],
    "cuMemcpyHtoDAsync_v2": [_Address, c_void_p, c_size_t, _Handle],
    "cuMemcpyDtoHAsync_v2": [c_void_p, _Address, c_size_t, _Handle],
    "cuMemcpyDtoDAsync_v2": [_Address, _Address, c_size_t, _Handle],
    "cuMemcpyPeerAsync": [_Address, _Handle, _Address, _Handle, c_size_t, _Handle],
    "cuMemsetD8Async": [_Address, c_ubyte, c_size_t, _Handle],
    "cuStreamCreate": [_NewHandle, c_uint],
    "cuStreamSynchronize": [_Handle],
    "cuStreamWaitEvent": [_Handle, _Handle, c_uint],
    "cuEventCreate": [_NewHandle, c_uint],
    "cuEventRecord": [_Handle, _Handle],
    "cuEventSynchronize": [_Handle],
    "cuEventElapsedTime_v2": [POINTER(c_float), _Handle, _Handle],
    "cuEventDestroy_v2": [_Handle],
    "cuModuleLoadData": [_NewHandle, c_char_p],
    "cuModuleGetFunction": [_NewHandle, _Handle, c_char_p],
    "cuModuleUnload": [_Handle],
    "cuLaunchKernel": [_Handle, *[c_uint] * 7, _Handle, _NewHandle, _NewHandle],
    "cuStreamBeginCapture_v2": [_Handle, c_int],
    "cuStreamEndCapture": [_Handle, _NewHandle],
    "cuGraphInstantiateWithFlags": [_NewHandle, _Handle, c_uint64],
    "cuGraphLaunch": [_Handle, _Handle],
    "cuGraphDestroy": [_Handle],
    "cuGraphExecDestroy": [_Handle],
}
UNCHECKED: Signatures = {
    "cuEventQuery": [c_int, _Handle],
    "cuGetErrorName": [c_int, c_int, POINTER(c_char_p)],
    "cuGetErrorString": [c_int, c_int, POINTER(c_char_p)],
}

_NO_GPU = (
    "the NVIDIA driver finds no GPU; check that `nvidia-smi` lists one, and that "
    "CUDA_VISIBLE_DEVICES does not hide it"
)
_FORKED = "A process that was forked after its parent used CUDA cannot use it; start it by spawn"
_LATE = "An earlier kernel may be the cause: with jt.flags.sync_run=1 each is waited for"
# The statuses that a running kernel causes, and that some later call reports.
_KERNEL_FAULTS = range(700, 720)


def error_for(cuda: Library, function: str, status: int) -> Exception:
    if status == CUDA_ERROR_NO_DEVICE:
        return MissingError(_NO_GPU)
    name, text = c_char_p(), c_char_p()
    is_known = not cuda.cuGetErrorName(status, ctypes.byref(name))
    is_known &= not cuda.cuGetErrorString(status, ctypes.byref(text))
    cause = b"%s, %s" % (name.value, text.value) if is_known else b"status %d" % status
    message = f"{function} failed: {cause.decode(errors='replace')}"
    if status == CUDA_ERROR_OUT_OF_MEMORY:
        return DeviceMemoryError(message)
    if status == CUDA_ERROR_NOT_INITIALIZED:
        return DeviceError(f"{message}. {_FORKED}")
    return DeviceError(f"{message}. {_LATE}" if status in _KERNEL_FAULTS else message)


def version_text(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


@functools.cache
def driver() -> Library:
    """Initialised, and with at least one GPU."""
    cuda = Library(DRIVER, CHECKED, UNCHECKED, error_for)
    if (version := result_of(cuda.cuDriverGetVersion, c_int)) < OLDEST_VERSION:
        raise MissingError(
            f"the NVIDIA driver supports CUDA {version_text(version)}, and jtvm needs "
            f"{version_text(OLDEST_VERSION)}; update the driver to version 580 or newer"
        )
    cuda.cuInit(0)
    if not result_of(cuda.cuDeviceGetCount, c_int):
        raise MissingError(_NO_GPU)
    return cuda
