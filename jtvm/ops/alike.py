"""Vars that take their shape, or their dtype and device, from another."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from jtvm.errors import ArgumentError
from jtvm.graph.sources import literal
from jtvm.ops.creation import array, cast, empty, full, ones, placement_like, zeros
from jtvm.ops.meta import broadcast
from jtvm.ops.reshaping import reshape
from jtvm.runtime.devices import DeviceLike
from jtvm.var.arguments import Ints
from jtvm.var.handle import wrap_on
from jtvm.var.nano_vector import NanoVector
from jtvm.var.operands import Operand, as_node, as_number, as_var
from jtvm.var.promotion import DTypeLike

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from jtvm.var.variable import Var


def view_as(x: Operand, y: Operand) -> Var:
    """`x` reshaped to the shape of `y`."""
    return reshape(x, as_node(y).shape)


def expand_as(x: Operand, y: Operand) -> Var:
    """`x` broadcast against `y`."""
    return broadcast(x, as_var(y, x))


def type_as(a: Operand, b: Operand) -> Var:
    """`a` cast to the dtype of `b`."""
    return cast(a, as_node(b).dtype)


def zeros_beside(like: Var, shape: Sequence[int]) -> Var:
    """Zeros with the dtype and the device of another Var, which get no gradient."""
    node = literal(0, tuple(shape), like._node.dtype)
    return wrap_on(like._node.device, node).stop_grad()


def _dtype_like(x: Operand, dtype: DTypeLike) -> DTypeLike:
    return as_node(x).dtype if dtype is None else dtype


def _beside(create: Callable[..., Var]) -> Callable[..., Var]:
    def new(
        x: Operand,
        *sizes: Ints,
        size: Ints | None = None,
        dtype: DTypeLike = None,
        device: DeviceLike = None,
    ) -> Var:
        shape = sizes if size is None else (*sizes, size)
        return create(*shape, dtype=_dtype_like(x, dtype), device=placement_like(x, device))

    new.__name__ = new.__qualname__ = f"new_{create.__name__}"
    new.__doc__ = f"`{create.__name__}`, by default with the dtype and device of `x`."
    return new


new_zeros = _beside(zeros)
new_ones = _beside(ones)
new_empty = _beside(empty)


def new_full(
    x: Operand,
    size: Ints,
    val: Operand | None = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    *,
    fill_value: Operand | None = None,
) -> Var:
    """`full`, by default with the dtype and device of `x`."""
    value = fill_value if val is None else val
    if value is None:
        raise ArgumentError("new_full needs a value to fill with")
    return full(size, value, _dtype_like(x, dtype), placement_like(x, device))


def new(x: Operand, *args: Any) -> Var:
    """With the dtype and device of `x`: a copy of data, or `empty` of sizes or of a Var's shape."""
    if len(args) == 1 and as_number(args[0]) is None and not isinstance(args[0], NanoVector):
        return array(args[0], as_node(x).dtype, placement_like(x, None))
    return new_empty(x, *(args or (0,)))
