"""The descriptors of cuDNN's backend API, as objects."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Mapping, Sequence
from ctypes import c_double, c_float, c_int, c_int64, c_void_p
from typing import Any

from jtvm.backends.cuda.relay import cudnn_api as api

# An attribute's type, and its elements.
Values = tuple[int, Sequence[Any]]

# The rest are enumerations.
_C_TYPES: dict[int, Any] = {
    api.CUDNN_TYPE_INT64: c_int64,
    api.CUDNN_TYPE_FLOAT: c_float,
    api.CUDNN_TYPE_DOUBLE: c_double,
    api.CUDNN_TYPE_HANDLE: c_void_p,
    api.CUDNN_TYPE_VOID_PTR: c_void_p,
    api.CUDNN_TYPE_BACKEND_DESCRIPTOR: c_void_p,
}
# More than there are kinds of notes.
_MOST_NOTES = 64


def integers(*numbers: int) -> Values:
    return api.CUDNN_TYPE_INT64, numbers


def _array(kind: int, elements: Sequence[Any]) -> Any:
    raw = (x.handle if isinstance(x, Descriptor) else x for x in elements)
    return (_C_TYPES.get(kind, c_int) * len(elements))(*raw)


class Descriptor:
    """With `attributes` it is finalized, and keeps the descriptors among them alive."""

    def __init__(
        self, kind: int, attributes: Mapping[int, Values | Descriptor] | None = None
    ) -> None:
        self._cudnn = cudnn = api.cudnn()
        handle = c_void_p()
        cudnn.cudnnBackendCreateDescriptor(kind, ctypes.byref(handle))
        self.handle = handle.value
        self._needed: object = attributes
        weakref.finalize(self, cudnn.cudnnBackendDestroyDescriptor, self.handle).atexit = False
        if attributes is None:
            return
        for name, value in attributes.items():
            if isinstance(value, Descriptor):
                value = api.CUDNN_TYPE_BACKEND_DESCRIPTOR, [value]
            array = _array(*value)
            cudnn.cudnnBackendSetAttribute(self.handle, name, value[0], len(array), array)
        cudnn.cudnnBackendFinalize(self.handle)

    def _get(self, name: int, kind: int, array: Any) -> int:
        """Fills the array, and says how many elements the attribute has."""
        count, room = c_int64(), len(array or ())
        self._cudnn.cudnnBackendGetAttribute(
            self.handle, name, kind, room, ctypes.byref(count), array
        )
        return count.value

    def number(self, name: int) -> int:
        array = _array(api.CUDNN_TYPE_INT64, [0])
        self._get(name, api.CUDNN_TYPE_INT64, array)
        return int(array[0])

    def numerical_notes(self) -> set[int]:
        name, kind = api.CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, api.CUDNN_TYPE_NUMERICAL_NOTE
        array = _array(kind, [0] * _MOST_NOTES)
        return set(array[: self._get(name, kind, array)])

    def descriptors(self, name: int, kind: int, count: int | None = None) -> list[Descriptor]:
        """cuDNN fills in empty ones of the right kind."""
        of_descriptors = api.CUDNN_TYPE_BACKEND_DESCRIPTOR
        count = self._get(name, of_descriptors, None) if count is None else count
        found = [Descriptor(kind) for _ in range(count)]
        for descriptor in found:
            descriptor._needed = self
        return found and found[: self._get(name, of_descriptors, _array(of_descriptors, found))]
