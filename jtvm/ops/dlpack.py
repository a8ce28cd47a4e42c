"""Sharing memory with other libraries. Gradients do not cross."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from jtvm.errors import ExchangeError
from jtvm.ops.moving import moved_node
from jtvm.runtime import exchange
from jtvm.runtime.default_device import device_of_node, get_device
from jtvm.runtime.devices import DeviceLike
from jtvm.var.arguments import checked_shape
from jtvm.var.handle import wrap
from jtvm.var.operands import Operand, as_var

if TYPE_CHECKING:
    from jtvm.var.variable import Var


def from_dlpack(x: Any, device: DeviceLike = None, copy: bool | None = None) -> Var:
    """A Var in the memory of a capsule or of another library's tensor, with its dtype and device.

    Memory that is not row-major and aligned is copied, unless `copy` is False, which is an error.
    """
    target = None if device is None else get_device(device)
    tensor = exchange.taken_from(x)
    checked_shape("from_dlpack", tensor.shape)
    node = exchange.imported(tensor, copy)
    if target is None or target.gpu is node.buffer.gpu:
        node.device = target or node.device
        return wrap(node)
    if copy is False:
        raise ExchangeError(f"from_dlpack: copy is False, but the memory is not on {target}")
    return wrap(moved_node(node, target))


def to_dlpack(
    x: Operand,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """A capsule with the Var's memory, which one consumer can use. It is `x.__dlpack__`."""
    return exchange.exported(as_var(x)._node, stream, max_version, dl_device, copy)


def dlpack_device(x: Var) -> tuple[int, int]:
    return exchange.dlpack_device(device_of_node(x._node))
