"""Vars from other arrays, with no more copying than is needed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from jtvm.errors import DTypeError
from jtvm.ops.creation import array, array64, clone
from jtvm.runtime.devices import DeviceLike
from jtvm.var.handle import Handle
from jtvm.var.operands import Operand
from jtvm.var.promotion import DTypeLike

if TYPE_CHECKING:
    from jtvm.var.variable import Var


def from_torch(x: Any) -> Var:
    """A copy of a PyTorch tensor, as `array` makes it. `from_dlpack` shares the memory instead."""
    if isinstance(x, Handle) or not hasattr(x, "detach"):
        raise DTypeError(f"from_torch takes a PyTorch tensor, not a {type(x).__name__}")
    tensor = x.detach().cpu()
    if str(tensor.dtype) == "torch.bfloat16":
        return array(tensor.float().numpy(), "bfloat16")
    return array(tensor.numpy())


def from_numpy(data: NDArray[Any]) -> Var:
    """A copy with the array's dtype. A lazy graph would see later writes to shared memory."""
    if not isinstance(data, np.ndarray):
        raise DTypeError(f"from_numpy takes a NumPy array, not a {type(data).__name__}")
    return array64(data)


def as_tensor(data: Operand, dtype: DTypeLike = None, device: DeviceLike = None) -> Var:
    """`ascontiguousarray`, but a NumPy array keeps its dtype."""
    return (array64 if isinstance(data, np.ndarray) else ascontiguousarray)(data, dtype, device)


def is_contiguous(x: Operand) -> bool:
    """True of every Var: each can be reshaped, and shows its memory in row-major order."""
    return isinstance(x, Handle) or np.asarray(x).flags.c_contiguous


def contiguous(x: Operand) -> Var:
    """`clone`, since every Var is contiguous. The compiler chooses the order in memory."""
    return clone(x)


def ascontiguousarray(a: Operand, dtype: DTypeLike = None, device: DeviceLike = None) -> Var:
    """A Var that has the dtype and device is returned as it is, and other data is copied."""
    return array(a, dtype, device, copy=not isinstance(a, Handle))
