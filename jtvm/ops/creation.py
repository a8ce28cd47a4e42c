"""New Vars: from data, from one value, from a range, and from other Vars."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from jtvm.errors import ArgumentError, DTypeError, ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph import shapes, sources
from jtvm.graph.autodiff import alias
from jtvm.graph.node import Node
from jtvm.graph.placement import Placement
from jtvm.ir import expr
from jtvm.ir.dtypes import INTEGERS, Number, Shape
from jtvm.ops.moving import moved_node, to
from jtvm.runtime import exchange
from jtvm.runtime.default_device import placement_for
from jtvm.runtime.devices import DeviceLike, device_of
from jtvm.runtime.recorder import current_recorder
from jtvm.settings import flags
from jtvm.var.arguments import (
    Ints,
    as_shape,
    broadcast_shapes,
    checked_shape,
    integer,
    spread_integers,
)
from jtvm.var.handle import Handle, wrap, wrap_on
from jtvm.var.operands import (
    Operand,
    array_node,
    as_node,
    as_number,
    as_value,
    conform,
    fitted,
    placement_of,
)
from jtvm.var.promotion import NARROWED, DTypeLike, dtype_name, find_dtype, index_dtype

if TYPE_CHECKING:
    from jtvm.var.variable import Var


def copied_node(data: Operand, dtype: DTypeLike, device: DeviceLike, narrow: bool = True) -> Node:
    """A node with the value of `data` and a buffer of its own."""
    name = None if dtype is None else dtype_name(dtype)
    if not isinstance(data, Handle):
        return array_node(data, name, narrow, placement_for(device))
    node = data._node if device is None else moved_node(data._node, placement_for(device))
    return ew.unary("copy", node) if name is None or name == node.dtype else ew.cast(node, name)


def _shared_node(data: Operand, dtype: DTypeLike, device: DeviceLike) -> Node | None:
    """A node in the memory of a NumPy array, if kernels can use that as it is."""
    if not isinstance(data, np.ndarray) or current_recorder():
        return None
    own, placement = find_dtype(data.dtype), placement_for(device)
    if dtype is None:
        dtype = NARROWED.get(own or "", own) if flags.auto_convert_64_to_32 else own
    # NumPy cannot lend bfloat16, or another byte order.
    can_lend = own not in (None, "bfloat16") and data.dtype.isnative and data.flags.carray
    if not can_lend or dtype_name(dtype) != own or device_of(placement).gpu:
        return None
    checked_shape("array", data.shape)
    node = exchange.imported(exchange.taken_from(data), copy=None)
    node.device = placement
    return node


def array(
    data: Operand, dtype: DTypeLike = None, device: DeviceLike = None, *, copy: bool | None = True
) -> Var:
    """A copy of `data`. Without a `dtype`, float64 becomes float32 and int64 becomes int32.

    With `copy=False` it copies only if it must: a Var is returned itself, and an array is shared.
    """
    if not copy and isinstance(data, Handle):
        return to(data, device=device, dtype=dtype)
    shared = _shared_node(data, dtype, device) if flags.reuse_array or not copy else None
    node = shared or copied_node(data, dtype, device)
    return wrap(node, math.prod(node.shape) == 1)


def array64(data: Operand, dtype: DTypeLike = None, device: DeviceLike = None) -> Var:
    """As `array`, but data of 64 bits keeps them."""
    node = copied_node(data, dtype, device, narrow=False)
    return wrap(node, math.prod(node.shape) == 1)


def cast(x: Operand, dtype: DTypeLike) -> Var:
    """`x` as `dtype`. Floats are truncated to integers."""
    if isinstance(x, Handle):
        return wrap(ew.cast(x._node, dtype_name(dtype)), x._is_scalar)
    return array(x, dtype_name(dtype))


def clone(x: Operand) -> Var:
    """A new Var with the value, buffer and history of `x`."""
    return wrap(alias(as_node(x)))


def copy(x: Operand) -> Var:
    """A new Var with the value and history of `x`, and a buffer of its own."""
    return wrap(ew.unary("copy", as_node(x)))


def detach(x: Operand) -> Var:
    """A new Var with the value and buffer of `x`, and no history."""
    return wrap(shapes.detach(as_node(x)))


def is_var(v: object) -> bool:
    """Whether `v` is a Var."""
    return isinstance(v, Handle)


def shape_and_dtype(name: str, sizes: tuple[Any, ...], dtype: DTypeLike) -> tuple[Shape, str]:
    """The arguments of `f(2, 3)`, `f([2, 3], "int8")` and `f(2, 3, dtype="int8")`."""
    if dtype is None and sizes and (isinstance(sizes[-1], str) or find_dtype(sizes[-1])):
        sizes, dtype = sizes[:-1], sizes[-1]
    shape = checked_shape(name, spread_integers(sizes, f"{name}: the sizes of a shape"))
    return shape, "float32" if dtype is None else dtype_name(dtype)


def shape_and_dtype_of(x: Operand, dtype: DTypeLike) -> tuple[Shape, str]:
    node = as_node(x)
    return node.shape, node.dtype if dtype is None else dtype_name(dtype)


def placement_like(x: object, device: DeviceLike) -> Placement:
    return placement_of(x) if device is None else placement_for(device)


def _filled(value: Operand, shape: Shape, dtype: str, placement: Placement) -> Var:
    filling = as_value(value, dtype)
    if isinstance(filling, Node):
        if broadcast_shapes("full", filling.shape, shape) != shape:
            raise ShapeError(f"full: cannot fill {list(shape)} with {list(filling.shape)}")
        filling = ew.unary("copy", moved_node(filling, placement))
    return wrap_on(placement, conform(filling, shape, dtype))


def zeros(*shape: Any, dtype: DTypeLike = None, device: DeviceLike = None) -> Var:
    """Zeros, float32 by default. The shape is one sequence, or several integers."""
    return _filled(0, *shape_and_dtype("zeros", shape, dtype), placement_for(device))


def ones(*shape: Any, dtype: DTypeLike = None, device: DeviceLike = None) -> Var:
    """Ones, float32 by default. The shape is one sequence, or several integers."""
    return _filled(1, *shape_and_dtype("ones", shape, dtype), placement_for(device))


def empty(*shape: Any, dtype: DTypeLike = None, device: DeviceLike = None) -> Var:
    """A Var whose values are not promised. It never shows what memory held before."""
    return _filled(0, *shape_and_dtype("empty", shape, dtype), placement_for(device))


def full(shape: Ints, val: Operand, dtype: DTypeLike = None, device: DeviceLike = None) -> Var:
    """`val` everywhere, as float32 unless `dtype` is given."""
    name = "float32" if dtype is None else dtype_name(dtype)
    return _filled(val, as_shape("full", shape), name, placement_like(val, device))


def zeros_like(x: Operand, dtype: DTypeLike = None, device: DeviceLike = None) -> Var:
    """Zeros in the shape of `x`, and by default with its dtype and device."""
    return _filled(0, *shape_and_dtype_of(x, dtype), placement_like(x, device))


def ones_like(x: Operand, dtype: DTypeLike = None, device: DeviceLike = None) -> Var:
    """Ones in the shape of `x`, and by default with its dtype and device."""
    return _filled(1, *shape_and_dtype_of(x, dtype), placement_like(x, device))


def full_like(x: Operand, val: Operand, dtype: DTypeLike = None, device: DeviceLike = None) -> Var:
    """`val` in the shape of `x`, and by default with its dtype and device."""
    return _filled(val, *shape_and_dtype_of(x, dtype), placement_like(x, device))


def arange(
    start: Operand = 0,
    end: Operand | None = None,
    step: Operand = 1,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
) -> Var:
    """`start`, `start + step` and so on, short of `end`. `arange(n)` starts at zero."""
    bounds = (0, start, step) if end is None else (start, end, step)
    first, stop, stride = map(_range_bound, bounds)
    if stride == 0:
        raise ArgumentError("arange: the step must not be zero")
    whole = not any(isinstance(bound, float) for bound in (first, stop, stride))
    count = max(
        int(-((first - stop) // stride)) if whole else math.ceil((stop - first) / stride), 0
    )
    name = dtype_name(dtype) if dtype is not None else "int32" if whole else "float32"
    shape = checked_shape("arange", (count,))
    if count and name in INTEGERS:
        for extreme in (first, first + (count - 1) * stride):
            fitted(extreme, name)
    node = sources.index(expr.axis(0, count), shape, index_dtype(count))
    if (first, stride) != (0, 1):
        wide = "int64" if whole else "float64"
        steps = ew.mul(ew.cast(node, wide), conform(stride, shape, wide))
        node = ew.add(steps, conform(first, shape, wide))
    return wrap_on(placement_for(device), ew.cast(node, name))


def _range_bound(bound: Any) -> Number:
    number = as_number(bound.item() if isinstance(bound, Handle._var_class) else bound)
    if number is None:
        raise DTypeError(f"arange takes numbers, not {bound!r}")
    if isinstance(number, float) and not math.isfinite(number):
        raise ArgumentError(f"arange takes finite numbers, not {number}")
    return number


def linspace(
    start: Operand, end: Operand, steps: int, dtype: DTypeLike = None, device: DeviceLike = None
) -> Var:
    """`steps` evenly spaced values from `start` to `end`, which may be Vars of one element."""
    count = integer(steps, "linspace: steps")
    shape = checked_shape("linspace", (count,))
    bounds = [as_value(bound, "float64") for bound in (start, end)]
    if wrong := [list(b.shape) for b in bounds if isinstance(b, Node) and b.shape != (1,)]:
        raise ShapeError(f"linspace: start and end are numbers, not of shape {wrong[0]}")
    first, last, gaps = (conform(v, shape, "float64") for v in (*bounds, max(count - 1, 1)))
    taken = ew.cast(sources.index(expr.axis(0, count), shape, index_dtype(count)), "float64")
    values = ew.add(first, ew.div(ew.mul(ew.sub(last, first), taken), gaps))
    values = ew.select(ew.binary("equal", taken, gaps), last, values)
    placement = placement_like(start if isinstance(start, Handle) else end, device)
    values = ew.cast(values, "float32" if dtype is None else dtype_name(dtype))
    return wrap_on(placement, moved_node(values, placement) if values.device else values)
