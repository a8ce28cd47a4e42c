"""Describes a convolution, and where its tensors are, to cuDNN."""

from __future__ import annotations

import dataclasses
import math

from jtvm.backends.cuda.relay import cudnn_api as api
from jtvm.backends.cuda.relay.descriptors import Descriptor, Values, integers
from jtvm.schedules.cuda.relay.convolution import ALIGNMENT, PackedConvolution
from jtvm.schedules.patterns.operations import (
    BACKWARD_W,
    BACKWARD_X,
    FORWARD,
    TENSORS,
    Convolution,
    Window,
)

# That of the driver's own allocations, which cuDNN may count on.
WORKSPACE_ALIGNMENT = 256

_TYPES = {
    "float16": api.CUDNN_DATA_HALF,
    "bfloat16": api.CUDNN_DATA_BFLOAT16,
    "float32": api.CUDNN_DATA_FLOAT,
    "float64": api.CUDNN_DATA_DOUBLE,
}
# The kind of operation, and its attributes for alpha, beta, the convolution, x, w and y.
_OPERATIONS = {
    FORWARD: (
        api.CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
        api.CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
        api.CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
        api.CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
        api.CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
        api.CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
        api.CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
    ),
    BACKWARD_X: (
        api.CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
        api.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
        api.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
        api.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
        api.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
        api.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
        api.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
    ),
    BACKWARD_W: (
        api.CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
        api.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
        api.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
        api.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
        api.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
        api.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
        api.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
    ),
}


def _tensor(operation: Convolution, tensor: str, has_channels_last: bool) -> Descriptor:
    """The dimensions are in the order NCHW whatever the format. Groups follow from the filter's."""
    shape = operation.shape_of(tensor)
    first, channels, *sides = (shape[0] * shape[1], *shape[2:]) if tensor == "w" else shape
    pixel = channels if has_channels_last else 1
    strides = (
        channels * math.prod(sides),
        1 if has_channels_last else math.prod(sides),
        *(pixel * math.prod(sides[n + 1 :]) for n in range(len(sides))),
    )
    return Descriptor(
        api.CUDNN_BACKEND_TENSOR_DESCRIPTOR,
        {
            api.CUDNN_ATTR_TENSOR_DATA_TYPE: (api.CUDNN_TYPE_DATA_TYPE, [_TYPES[operation.dtype]]),
            api.CUDNN_ATTR_TENSOR_DIMENSIONS: integers(first, channels, *sides),
            api.CUDNN_ATTR_TENSOR_STRIDES: integers(*strides),
            api.CUDNN_ATTR_TENSOR_UNIQUE_ID: integers(ord(tensor)),
            api.CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT: integers(ALIGNMENT),
        },
    )


def _padding_after(window: Window) -> int:
    """Most engines want it equal to that before, which a stride often leaves room for."""
    span = (window.taps - 1) * window.dilation + 1
    places = (window.pixels + 2 * window.before - span) // window.stride + 1
    return window.before if places == window.places else window.after


def _geometry(operation: Convolution) -> Descriptor:
    windows = operation.windows
    summed = _TYPES["float64" if operation.dtype == "float64" else "float32"]
    mode = (api.CUDNN_TYPE_CONVOLUTION_MODE, [api.CUDNN_CROSS_CORRELATION])
    return Descriptor(
        api.CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
        {
            api.CUDNN_ATTR_CONVOLUTION_COMP_TYPE: (api.CUDNN_TYPE_DATA_TYPE, [summed]),
            api.CUDNN_ATTR_CONVOLUTION_CONV_MODE: mode,
            api.CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS: integers(len(windows)),
            api.CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS: integers(*(w.before for w in windows)),
            api.CUDNN_ATTR_CONVOLUTION_POST_PADDINGS: integers(*map(_padding_after, windows)),
            api.CUDNN_ATTR_CONVOLUTION_DILATIONS: integers(*(w.dilation for w in windows)),
            api.CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES: integers(*(w.stride for w in windows)),
        },
    )


def operation_graph(convolution: PackedConvolution, handle: Values) -> Descriptor:
    # A line of pixels is an image of one row, not of one column.
    windows = sorted(convolution.operation.windows, key=lambda w: max(w[:3]) > 1)
    operation = dataclasses.replace(convolution.operation, windows=tuple(windows))
    kind, alpha, beta, geometry, *tensors = _OPERATIONS[operation.direction]
    factor = api.CUDNN_TYPE_DOUBLE if operation.dtype == "float64" else api.CUDNN_TYPE_FLOAT
    attributes: dict[int, Values | Descriptor] = {
        name: _tensor(operation, tensor, convolution.has_channels_last)
        for name, tensor in zip(tensors, "xwy", strict=True)
    }
    attributes |= {geometry: _geometry(operation), alpha: (factor, [1]), beta: (factor, [0])}
    return Descriptor(
        api.CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
        {
            api.CUDNN_ATTR_OPERATIONGRAPH_OPS: Descriptor(kind, attributes),
            api.CUDNN_ATTR_OPERATIONGRAPH_HANDLE: handle,
        },
    )


def variant_pack(direction: str, first: int, second: int, result: int, room: int = 0) -> Descriptor:
    """The workspace starts at the first address in `room` that is aligned."""
    workspace = room + -room % WORKSPACE_ALIGNMENT
    tensors = (api.CUDNN_TYPE_VOID_PTR, [first, second, result])
    return Descriptor(
        api.CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
        {
            api.CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS: integers(*map(ord, TENSORS[direction])),
            api.CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS: tensors,
            api.CUDNN_ATTR_VARIANT_PACK_WORKSPACE: (api.CUDNN_TYPE_VOID_PTR, [workspace]),
        },
    )
