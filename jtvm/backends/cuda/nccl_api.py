"""The functions and constants of `nccl.h` that jtvm uses."""

from __future__ import annotations

import ctypes
import functools
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_ubyte, c_void_p

from jtvm.backends.cuda.libraries import Library, Signatures, result_of
from jtvm.errors import CollectiveError

NCCL_UNIQUE_ID_BYTES = 128
ncclSum = 0
ncclUint8 = 1
ncclInt32 = 2
ncclUint32 = 3
ncclInt64 = 4
ncclUint64 = 5
ncclFloat32 = 7
ncclFloat64 = 8


class UniqueId(ctypes.Structure):
    # It has zeros inside, at which an array of `c_char` would end.
    _fields_ = (("internal", c_ubyte * NCCL_UNIQUE_ID_BYTES),)


_Communicator, _Enum = c_void_p, c_int
# The source, the target, and the number and type of the elements.
_DATA = [c_void_p, c_void_p, c_size_t, _Enum]
# The communicator and the stream.
_WHERE = [_Communicator, c_void_p]

CHECKED: Signatures = {
    "ncclGetVersion": [POINTER(c_int)],
    "ncclGetUniqueId": [POINTER(UniqueId)],
    "ncclCommInitRank": [POINTER(_Communicator), c_int, UniqueId, c_int],
    "ncclCommGetAsyncError": [_Communicator, POINTER(_Enum)],
    "ncclCommDestroy": [_Communicator],
    "ncclGroupStart": [],
    "ncclGroupEnd": [],
    "ncclAllReduce": [*_DATA, _Enum, *_WHERE],
    "ncclReduce": [*_DATA, _Enum, c_int, *_WHERE],
    "ncclReduceScatter": [*_DATA, _Enum, *_WHERE],
    "ncclBroadcast": [*_DATA, c_int, *_WHERE],
    "ncclAllGather": [*_DATA, *_WHERE],
    "ncclSend": [c_void_p, c_size_t, _Enum, c_int, *_WHERE],
    "ncclRecv": [c_void_p, c_size_t, _Enum, c_int, *_WHERE],
}
UNCHECKED: Signatures = {
    "ncclGetErrorString": [c_char_p, _Enum],
    "ncclGetLastError": [c_char_p, _Communicator],
}


def error_for(nccl: Library, function: str, status: int) -> Exception:
    texts = nccl.ncclGetErrorString(status), nccl.ncclGetLastError(None)
    cause = b"; ".join(filter(None, texts)).decode(errors="replace")
    return CollectiveError(f"{function} failed: {cause}")


@functools.cache
def nccl() -> Library:
    return Library("nccl", CHECKED, UNCHECKED, error_for)


def version() -> str:
    code = result_of(nccl().ncclGetVersion, c_int)
    return f"{code // 10000}.{code // 100 % 100}.{code % 100}"
