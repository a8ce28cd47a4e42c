"""What Python and NumPy can read of a Var: its shape and dtype, and its value on the host."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from jtvm.errors import DTypeError, ShapeError
from jtvm.graph.inspect import describe
from jtvm.ir.dtypes import FLOATS, ITEMSIZE
from jtvm.runtime import arrays
from jtvm.runtime.default_device import device_of_node
from jtvm.runtime.devices import Device
from jtvm.runtime.recorder import forbid_reading, recorders
from jtvm.runtime.sync import sync, wait_for_devices
from jtvm.var.arguments import as_axis
from jtvm.var.handle import Handle
from jtvm.var.nano_string import BY_NAME, NanoString
from jtvm.var.nano_vector import NanoVector, nano_vector
from jtvm.var.operands import array_node, host_array
from jtvm.var.promotion import NARROWED


class Readable(Handle):
    __slots__ = ()

    # NumPy's operators then leave `array + var` to the Var.
    __array_priority__ = 1000

    @property
    def shape(self) -> NanoVector:
        return nano_vector(self._node.shape)

    @property
    def dtype(self) -> NanoString:
        return BY_NAME[self._node.dtype]

    @property
    def device(self) -> Device:
        return device_of_node(self._node)

    @property
    def ndim(self) -> int:
        return len(self._node.shape)

    @property
    def nbytes(self) -> int:
        return self.numel() * ITEMSIZE[self._node.dtype]

    def dim(self) -> int:
        return len(self._node.shape)

    def numel(self) -> int:
        return math.prod(self._node.shape)

    def size(self, dim: int | None = None) -> Any:
        """The size of one axis, or the shape."""
        shape = self._node.shape
        return nano_vector(shape) if dim is None else shape[as_axis("size", dim, shape)]

    def __len__(self) -> int:
        return self._node.shape[0]

    def peek(self) -> str:
        """Dtype and shape, as `float32[2,3,]`. It computes nothing."""
        return f"{self.dtype}{self.shape}"

    def debug_msg(self) -> str:
        """This Var's line of `dump_all_graphs`."""
        return describe(self._node)

    def sync(self, device_sync: bool = False, weak_sync: bool = True) -> Self:
        """Compute this Var and, if `weak_sync`, the earlier ones that no operator consumes."""
        sync([self._node], weak_sync)
        if device_sync:
            wait_for_devices()
        return self

    def numpy(self) -> NDArray[Any]:
        """A copy of the value."""
        sync([self._node])
        return arrays.to_numpy(self._node)

    fetch_sync = numpy

    @property
    def data(self) -> NDArray[Any]:
        """A writable view of the value's buffer."""
        sync([self._node])
        return arrays.export(self._node)

    @data.setter
    def data(self, values: Any) -> None:
        array, dtype = host_array(values)
        if array.size != self.numel():
            raise ShapeError(f"cannot copy data of shape {list(array.shape)} into {self.peek()}")
        if self._node.dtype not in (dtype, NARROWED.get(dtype)):
            raise DTypeError(f"cannot copy data of dtype {dtype} into {self.peek()}")
        if dtype != self._node.dtype:
            # Narrowed as `jt.array` does it, which refuses integers that do not fit.
            array = arrays.to_numpy(array_node(array))
        self.data[...] = array.reshape(self._node.shape)

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        if math.prod(self._node.shape) != 1:
            raise ShapeError(f"only a Var of one element is a number, and this is {self.peek()}")
        if recorders:
            forbid_reading()
        if self._node.op is not None:
            sync([self._node])
        return self._node.buffer.item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if self._node.dtype in FLOATS or self.numel() != 1:
            raise DTypeError(f"only one integer can serve as an index, not {self.peek()}")
        return int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec or self.numel() == 1 else repr(self)

    def __repr__(self) -> str:
        values = self.numpy()
        text = np.array2string(values, prefix="jt.Var(")
        shape = f", shape={list(values.shape)}" if "..." in text or not values.size else ""
        return f"jt.Var({text}{shape}, dtype={self.dtype})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            return np.asarray(self.data, dtype, copy=False)
        return np.asarray(self.numpy(), dtype)

    def __array_function__(
        self, function: Callable[..., Any], _: object, args: Any, kwargs: Mapping[str, Any]
    ) -> Any:
        """NumPy's functions see an array. `np.sum` would otherwise call the Var's own `sum`."""
        implementation = getattr(function, "_implementation", function)
        return implementation(*_on_host(args), **{k: _on_host(v) for k, v in kwargs.items()})


def _on_host(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_on_host, value))
    return value.numpy() if isinstance(value, Readable) else value
