"""Taking Vars to other devices."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from jtvm.errors import ArgumentError, DTypeError
from jtvm.graph import elementwise as ew
from jtvm.graph.liveness import lock
from jtvm.graph.node import Node
from jtvm.graph.placement import Placement
from jtvm.graph.transfer import Transfer, transferred
from jtvm.runtime.default_device import default_placement, get_device
from jtvm.runtime.devices import Device, DeviceLike, names_a_device
from jtvm.runtime.transfers import run_transfer
from jtvm.var.handle import Handle, wrap
from jtvm.var.operands import Operand, as_var
from jtvm.var.promotion import DTypeLike, dtype_name, find_dtype

if TYPE_CHECKING:
    from jtvm.var.variable import Var


def destination(
    targets: tuple[Any, ...], device: DeviceLike, dtype: DTypeLike
) -> tuple[Placement | None, str | None]:
    """What the arguments of `to` ask for."""
    if len(targets) > 1 and isinstance(targets[0], str) and type(targets[1]) is int:
        targets = (targets[:2], *targets[2:])
    places: list[Placement] = [] if device is None else [get_device(device)]
    dtypes = [] if dtype is None else [dtype_name(dtype)]
    for target in targets:
        if isinstance(target, Handle):
            places.append(target._node.device or default_placement())
            dtypes.append(target._node.dtype)
        elif isinstance(target, Device | tuple) or (type(target) is str and _is_place(target)):
            places.append(get_device(target))
        elif target is not None:
            if (name := find_dtype(target)) is None:
                raise DTypeError(f"to takes a device, a dtype or a Var, not {target!r}")
            dtypes.append(name)
    if len(places) > 1 or len(dtypes) > 1:
        raise ArgumentError("to takes at most one device and one dtype")
    return next(iter(places), None), next(iter(dtypes), None)


def _is_place(text: str) -> bool:
    return names_a_device(text) or ":" in text or text in ("acl", "npu")


def moved_node(node: Node, placement: Placement) -> Node:
    """A stored value is copied at once, so that the plan which reads it is not cut short."""
    moved = transferred(node, placement)
    if isinstance(moved.op, Transfer) and node.buffer is not None:
        with lock:
            run_transfer(moved)
    return moved


def to(
    x: Operand,
    *targets: Any,
    device: DeviceLike = None,
    dtype: DTypeLike = None,
    non_blocking: bool = False,
) -> Var:
    """`x` on a device, or as a dtype, or both, or with both of another Var. Gradients go back.

    It is `x` itself if that has nothing to change. A copy to a GPU is always `non_blocking`.
    """
    placement, name = destination(targets, device, dtype)
    var = as_var(x)
    node = var._node
    if placement is not None and placement is not node.device:
        node = moved_node(node, placement)
    node = ew.cast(node, name or node.dtype)
    return var if node is var._node else wrap(node, var._is_scalar)


def gpu_named(device: DeviceLike | int) -> Device:
    """What the argument of `cuda` means."""
    found = get_device("cuda", device) if isinstance(device, int) else get_device(device or "cuda")
    if found.gpu is None:
        raise ArgumentError(f"cuda takes a GPU or its index, not {found}")
    return found


def cuda(x: Operand, device: DeviceLike | int = None, non_blocking: bool = False) -> Var:
    """`x.to("cuda")`, or to the GPU that is named."""
    return to(x, gpu_named(device))


def npu(x: Operand) -> Var:
    """`x.to("npu")`, which is an error: there is no Ascend back end."""
    return to(x, "npu")


def cpu(x: Operand) -> Var:
    """`x.to("cpu")`."""
    return to(x, "cpu")
