"""Nodes to and from other libraries by DLPack, with the rules of the array API."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jtvm.backends import dlpack, loans
from jtvm.backends.dlpack import ForeignTensor
from jtvm.errors import ArgumentError, ExchangeError
from jtvm.graph import elementwise as ew
from jtvm.graph import indexing, sources
from jtvm.graph.liveness import lock
from jtvm.graph.node import Node
from jtvm.graph.placement import Placement
from jtvm.ir import expr
from jtvm.ir.dtypes import ITEMSIZE, NUMPY, Shape
from jtvm.ir.layout import ALIGNMENT
from jtvm.runtime.arrays import from_numpy
from jtvm.runtime.default_device import default_placement, device_of_node, get_device
from jtvm.runtime.devices import Device, device_of
from jtvm.runtime.recorder import current_recorder, forbid_reading
from jtvm.runtime.sync import sync
from jtvm.runtime.transfers import copied_to, move_home
from jtvm.settings import flag_scope

_UNORDERED = -1


def dlpack_device(device: Device) -> tuple[int, int]:
    return (dlpack.CUDA, device.index) if device.gpu else (dlpack.CPU, 0)


def _placement_at(gpu_index: int | None) -> Placement:
    """The default, if it has that memory."""
    default = default_placement()
    device = device_of(default)
    if gpu_index == (device.index if device.gpu else None):
        return default
    return get_device("cpu") if gpu_index is None else get_device("cuda", gpu_index)


def _consumers_stream(device: Device, stream: object) -> int | None:
    """The stream that has to wait for the value."""
    if stream is None:
        return loans.LEGACY_STREAM if device.gpu else None
    if isinstance(stream, int) and (stream == _UNORDERED or (device.gpu and stream > 0)):
        return None if stream == _UNORDERED else stream
    allowed = "None, -1, 1, 2 or a stream's handle" if device.gpu else "None"
    raise ArgumentError(f"__dlpack__: on {device} the stream is {allowed}, not {stream!r}")


def exported(
    node: Node,
    stream: object,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> object:
    """A capsule with the node's buffer, or with a copy if that is asked for or needed."""
    forbid_reading()
    device = home = device_of_node(node)
    if dl_device is not None and tuple(dl_device) != dlpack_device(home):
        if dl_device[0] not in (dlpack.CPU, dlpack.CUDA):
            raise ExchangeError(f"a Var can go to the CPU or to CUDA, not to DLPack's {dl_device}")
        device = device_of(_placement_at(dlpack.gpu_index_of(*dl_device)))
    waiting = _consumers_stream(device, stream)
    sync([node])
    with lock:
        loans.settle()
        move_home([node], home)
        buffer = node.buffer
        if copy or buffer.gpu is not device.gpu:
            if copy is False:
                raise ExchangeError(f"this Var's memory is not on {device}, and copy is False")
            buffer = copied_to(buffer, device)
        buffer.set_constant(False)
        buffer.rearrange(None)
        if device.gpu and waiting not in (None, device.gpu.stream):
            device.gpu.follow(device.gpu.mark(), waiting)
        is_versioned = max_version is not None and max_version[0] >= dlpack.VERSION[0]
        is_copy = buffer is not node.buffer
        return dlpack.capsule_for(loans.Lent(buffer), node.shape, is_versioned, is_copy)


def taken_from(producer: Any) -> ForeignTensor:
    """What is queued on our stream from now on sees its values."""
    if recorder := current_recorder():
        recorder.fault = "it takes memory from another library"
    if not hasattr(producer, "__dlpack__"):
        tensor = ForeignTensor(producer)
        if gpu := device_of(_placement_at(tensor.gpu_index)).gpu:
            gpu.follow(gpu.mark(loans.LEGACY_STREAM))
        return tensor
    gpu = device_of(_placement_at(dlpack.gpu_index_of(*producer.__dlpack_device__()))).gpu
    ordering = {"stream": gpu.stream} if gpu else {}
    try:
        capsule = producer.__dlpack__(**ordering, max_version=dlpack.VERSION)
    except TypeError:
        capsule = producer.__dlpack__(**ordering)
    return ForeignTensor(capsule)


def _why_not_shared(tensor: ForeignTensor) -> str | None:
    if not tensor.is_row_major:
        return "is not row-major"
    if tensor.address % ALIGNMENT:
        return f"does not start at a multiple of {ALIGNMENT} bytes"
    return "is read-only" if tensor.is_read_only else None


def imported(tensor: ForeignTensor, copy: bool | None) -> Node:
    """A stored node in the tensor's own memory, or in a copy if that is asked for or needed."""
    placement = _placement_at(tensor.gpu_index)
    if 0 in tensor.shape:
        return from_numpy(np.empty(tensor.shape, NUMPY[tensor.dtype]), tensor.dtype, placement)
    obstacle = _why_not_shared(tensor)
    if obstacle and copy is False:
        raise ExchangeError(f"from_dlpack: copy is False, but the memory {obstacle}")
    if not obstacle and not copy:
        return _borrowed(tensor, tensor.address, tensor.shape, placement)
    if tensor.gpu_index is None:
        return from_numpy(np.asarray(tensor).view(NUMPY[tensor.dtype]), tensor.dtype, placement)
    with flag_scope(no_grad=1):
        node = _gathered(tensor, placement)
    sync([node], weak=False)
    return node


def _borrowed(tensor: ForeignTensor, address: int, shape: Shape, placement: Placement) -> Node:
    device = device_of(placement)
    memory = tensor if device.gpu else np.asarray(tensor).reshape(-1).view("uint8")
    with lock:
        loans.settle()
        buffer = loans.Borrowed(device.pool, memory, address, math.prod(shape), tensor.dtype)
    node = sources.array(buffer, shape, tensor.dtype)
    node.device = placement
    return node


def _gathered(tensor: ForeignTensor, placement: Placement) -> Node:
    """A kernel reads the elements from all the memory that they span, from an aligned start."""
    width, shape = ITEMSIZE[tensor.dtype], tensor.shape
    if tensor.address % width:
        raise ExchangeError(
            f"from_dlpack: the address is no multiple of {width}, the dtype's width"
        )
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, tensor.strides, strict=True)]
    lowest = tensor.address + width * sum(min(reach, 0) for reach in reaches)
    start = lowest - lowest % ALIGNMENT
    first = (tensor.address - start) // width
    span = (first + sum(max(reach, 0) for reach in reaches) + 1,)
    position = expr.const(first)
    for axis, stride in zip(expr.axes_of(shape), tensor.strides, strict=True):
        position += axis * stride
    whole = _borrowed(tensor, start, span, placement)
    return ew.unary("copy", indexing.reindex(whole, indexing.index_map(shape, span, (position,))))
