"""oneDNN as a relay library."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from ctypes import c_void_p

from jtvm.backends.cpu.host import host_target
from jtvm.backends.relay import onednn_api
from jtvm.backends.relay.library import Library, Operation, Order, Routine
from jtvm.backends.relay.onednn_routine import (
    DIFF_DST,
    DIFF_SRC,
    DIFF_WEIGHTS,
    DST,
    SRC,
    WEIGHTS,
    RoutineBuilder,
    Tensor,
    dims,
)
from jtvm.ir.dtypes import Shape
from jtvm.schedules.cpu.script import At, Slot
from jtvm.schedules.patterns.operations import (
    BACKWARD_W,
    BACKWARD_X,
    FORWARD,
    TENSORS,
    Convolution,
    Matmul,
)

_ADDRESSES = (At(Slot.FIRST_INPUT), At(Slot.SECOND_INPUT), At(Slot.RESULT))
# Its kernels count bytes in 32 bits.
_MOST_ELEMENTS = (1 << 29) - 1
_FORWARD_TRAINING = 64
_DIRECT = 1
_CHANNELS_LAST, _CHANNELS_FIRST = (0, 2, 3, 1), (0, 1, 2, 3)
_ROLES = {
    FORWARD: (SRC, WEIGHTS, DST),
    BACKWARD_X: (DIFF_DST, WEIGHTS, DIFF_SRC),
    BACKWARD_W: (SRC, DIFF_DST, DIFF_WEIGHTS),
}


class OneDnn(Library):
    name = "oneDNN"

    def absence(self) -> str | None:
        api = onednn_api.load()
        return api if isinstance(api, str) else None

    def refusal(self, operation: Operation) -> str | None:
        if operation.dtype != "float32":
            return f"{self.name} is used for float32, not {operation.dtype}"
        if max(map(math.prod, operation.shapes)) > _MOST_ELEMENTS:
            return f"{self.name} is used for tensors of under 2 GiB"
        return None

    def routine(self, operation: Operation, orders: Sequence[Order]) -> Routine:
        api, threads = onednn_api.load(), host_target().threads
        assert not isinstance(api, str)
        builder = RoutineBuilder(api)
        # A primitive divides its work as it is made.
        with api.threads(threads):
            if isinstance(operation, Matmul):
                _add_matmul(builder, operation, orders)
            else:
                _add_convolution(builder, operation, orders)
        return builder.finish(threads)


def _add_matmul(builder: RoutineBuilder, matmul: Matmul, orders: Sequence[Order]) -> None:
    matrices = list(zip(matmul.shapes, orders, _ADDRESSES, strict=True))
    # Only a row-major result has fast code, so a transposed one is computed as `b.T @ a.T`.
    if orders[2] != (0, 1):
        matrices = [(s[::-1], order[::-1], at) for s, order, at in (matrices[n] for n in (1, 0, 2))]
    a, b, c = (Tensor(builder.dense(shape, order), at) for shape, order, at in matrices)
    description = builder.describe(
        "matmul", builder.api.engine, a.descriptor, b.descriptor, None, c.descriptor
    )
    builder.run(description, {SRC: a, WEIGHTS: b, DST: c})


def _usual(shape: Shape, order: Order) -> Order:
    """An axis of size one may stand anywhere, but oneDNN knows a format by all its strides."""
    moving = [n for n in order if shape[n] > 1]
    known = (_CHANNELS_LAST, _CHANNELS_FIRST)
    return next((usual for usual in known if [n for n in usual if shape[n] > 1] == moving), order)


def _add_convolution(builder: RoutineBuilder, conv: Convolution, orders: Sequence[Order]) -> None:
    names = TENSORS[conv.direction]
    shapes, order_of = {t: conv.shape_of(t) for t in names}, dict(zip(names, orders, strict=True))
    if conv.groups == 1:
        shapes["w"], order_of["w"] = shapes["w"][1:], tuple(n - 1 for n in order_of["w"] if n)
    order_of |= {t: _usual(shapes[t], order_of[t]) for t in "xy"}
    given = {t: builder.dense(shapes[t], order_of[t]) for t in names}
    free = {t: builder.any_format(shapes[t]) for t in names}
    description = _describe(builder, conv, free)
    # Most of its kernels also take channels-last images, which saves reordering the large tensors.
    if _CHANNELS_LAST in (order_of["x"], order_of["y"]):
        images = {t: builder.dense(shapes[t], _CHANNELS_LAST) for t in "xy"}
        channels_last = _describe(builder, conv, free | images)
        if builder.implementation(channels_last).startswith(("jit", "brg")):
            description = channels_last
    tensors = (Tensor(given[t], at) for t, at in zip(names, _ADDRESSES, strict=True))
    builder.run(description, dict(zip(_ROLES[conv.direction], tensors, strict=True)))


def _describe(builder: RoutineBuilder, conv: Convolution, of: Mapping[str, c_void_p]) -> c_void_p:
    x, w, y, engine = of["x"], of["w"], of["y"], builder.api.engine
    geometry = (
        dims([window.stride for window in conv.windows]),
        # oneDNN counts the gaps between taps.
        dims([window.dilation - 1 for window in conv.windows]),
        dims([window.before for window in conv.windows]),
        dims([window.after for window in conv.windows]),
    )
    forward = builder.describe(
        "convolution_forward", engine, _FORWARD_TRAINING, _DIRECT, x, w, None, y, *geometry
    )
    if conv.direction == FORWARD:
        return forward
    if conv.direction == BACKWARD_X:
        return builder.describe(
            "convolution_backward_data", engine, _DIRECT, x, w, y, *geometry, forward
        )
    return builder.describe(
        "convolution_backward_weights", engine, _DIRECT, x, w, None, y, *geometry, forward
    )
