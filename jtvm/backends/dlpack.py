"""DLPack's capsules. NumPy makes ours, so that their destructors are C code."""

from __future__ import annotations

import ctypes
from ctypes import (
    POINTER,
    c_char_p,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
    py_object,
)
from typing import Any

import numpy as np

from jtvm.backends.buffer import Export
from jtvm.errors import DTypeError, ExchangeError
from jtvm.ir.dtypes import DTYPES, ITEMSIZE, Shape

VERSION = (1, 0)
CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13

_READ_ONLY, _IS_COPIED = 1, 2
_KIND_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "bool": 6}
_TYPES = {name: (_KIND_CODES[name.rstrip("0123456789")], 8 * ITEMSIZE[name], 1) for name in DTYPES}
_DTYPES = {described: name for name, described in _TYPES.items()}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


_Deleter = ctypes.PYFUNCTYPE(None, c_void_p)


class _Managed(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("manager", c_void_p), ("deleter", _Deleter))


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", c_void_p),
        ("deleter", _Deleter),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


# A capsule does not copy its name, so the names live here.
_FORMS: dict[bytes, tuple[Any, bytes]] = {
    b"dltensor": (_Managed, b"used_dltensor"),
    b"dltensor_versioned": (_Versioned, b"used_dltensor_versioned"),
}


def _python_function(name: str, result: Any) -> Any:
    """With a prototype of its own: other libraries change those of `ctypes.pythonapi`."""
    return ctypes.PYFUNCTYPE(result, py_object, c_char_p)((name, ctypes.pythonapi))


_has_name = _python_function("PyCapsule_IsValid", ctypes.c_int)
_pointer_of = _python_function("PyCapsule_GetPointer", c_void_p)
_rename = _python_function("PyCapsule_SetName", ctypes.c_int)


def _opened(capsule: object) -> tuple[Any, bytes]:
    """Its structure, and the name that marks it as used."""
    for name, (form, used) in _FORMS.items():
        if _has_name(capsule, name):
            return form.from_address(_pointer_of(capsule, name)), used
        if _has_name(capsule, used):
            raise ExchangeError("this DLPack capsule has been used; each can be used only once")
    raise DTypeError(
        f"from_dlpack takes a capsule or an object with __dlpack__, not {type(capsule).__name__}"
    )


def capsule_for(export: Export, shape: Shape, is_versioned: bool, is_copy: bool) -> object:
    """It keeps `export` alive for as long as its consumer needs the memory."""
    buffer = export.buffer
    asked: Any = {"max_version": VERSION} if is_versioned and _numpy_has_versions() else {}
    # NumPy never reads the memory. It knows neither GPUs nor bfloat16, which are filled in after.
    capsule = (
        np.asarray(export).view(f"u{ITEMSIZE[buffer.dtype]}").reshape(shape).__dlpack__(**asked)
    )
    managed, _ = _opened(capsule)
    tensor = managed.tensor
    tensor.code = _TYPES[buffer.dtype][0]
    if buffer.gpu:
        tensor.device_type, tensor.device_id = CUDA, buffer.gpu.index
    if asked and is_copy:
        managed.flags |= _IS_COPIED
    return capsule


def _numpy_has_versions() -> bool:
    return np.lib.NumpyVersion(np.__version__) >= "2.1.0"


class ForeignTensor:
    """What another library's capsule holds. It is handed back when this object is dropped."""

    _managed: Any = None

    def __init__(self, capsule: object) -> None:
        managed, used = _opened(capsule)
        if getattr(managed, "major", VERSION[0]) != VERSION[0]:
            raise ExchangeError(f"jtvm reads DLPack {VERSION[0]}, and this is {managed.major}")
        tensor = managed.tensor
        described = tensor.code, tensor.bits, tensor.lanes
        if described not in _DTYPES:
            raise ExchangeError(
                "jtvm has no dtype for DLPack's type code {} of {} bits and {} lanes".format(
                    *described
                )
            )
        self.dtype = _DTYPES[described]
        self.gpu_index = gpu_index_of(tensor.device_type, tensor.device_id)
        self.address: int = (tensor.data or 0) + tensor.byte_offset
        self.is_read_only = bool(getattr(managed, "flags", 0) & _READ_ONLY)
        self.shape: Shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else (1,)
        dense = [1]
        for extent in self.shape[:0:-1]:
            dense.insert(0, dense[0] * extent)
        # In elements.
        self.strides = tensor.strides[: tensor.ndim] if tensor.ndim and tensor.strides else dense
        axes = zip(self.shape, self.strides, dense, strict=True)
        self.is_row_major = all(extent == 1 or have == want for extent, have, want in axes)
        _rename(capsule, used)
        self._managed, self._address_of_managed = managed, ctypes.addressof(managed)

    def __del__(self) -> None:
        if self._managed is not None and self._managed.deleter:
            self._managed.deleter(self._address_of_managed)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """For host memory. The elements are unsigned integers of their width."""
        width = ITEMSIZE[self.dtype]
        return {
            "version": 3,
            "shape": self.shape,
            "strides": tuple(stride * width for stride in self.strides),
            "typestr": f"=u{width}",
            "data": (self.address, self.is_read_only),
        }


def gpu_index_of(device_type: int, device_id: int) -> int | None:
    """None for the host."""
    if device_type not in (CPU, PINNED, CUDA, MANAGED):
        raise ExchangeError(
            f"jtvm has only the CPU and CUDA, and no device of DLPack's type {int(device_type)}"
        )
    return None if device_type in (CPU, PINNED) else int(device_id)
