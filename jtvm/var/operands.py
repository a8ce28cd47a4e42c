"""What operators accept in place of a Var, and how operands come to one shape and dtype."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from jtvm.errors import ArgumentError, DTypeError, IntegerOverflowError, ShapeError
from jtvm.graph.elementwise import cast
from jtvm.graph.node import Node
from jtvm.graph.placement import Placement
from jtvm.graph.shapes import stretch
from jtvm.graph.sources import constant
from jtvm.ir.dtypes import DTYPES, FLOATS, INTEGERS, ITEMSIZE, Number, Shape, value_range
from jtvm.runtime.arrays import from_numpy
from jtvm.runtime.default_device import default_placement
from jtvm.settings import flags
from jtvm.var.arguments import broadcast_shapes, checked_shape
from jtvm.var.handle import Handle, wrap
from jtvm.var.promotion import NARROWED, Weight, find_dtype, promote

if TYPE_CHECKING:
    from jtvm.var.variable import Var

Operand: TypeAlias = Handle | NDArray[Any] | np.generic | Sequence[Any] | Number

_RANGES = {dtype: value_range(dtype) for dtype in DTYPES}
# From here on a number rounds to infinity.
_FLOAT_LIMITS = {
    "float16": 2.0**16 - 2.0**4,
    "bfloat16": 2.0**128 - 2.0**119,
    "float32": 2.0**128 - 2.0**103,
    "float64": math.inf,
}
_NUMBER_DTYPES = {bool: "bool", int: "int32", float: "float32"}


def as_number(value: object) -> Number | None:
    """The Python number for a Python or NumPy scalar, and None for anything else."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)
    return float(value) if isinstance(value, float) else None


def fits(value: Number, dtype: str) -> bool:
    lowest, highest = _RANGES[dtype]
    return lowest <= value <= highest


def fitted(value: Number, dtype: str) -> Number:
    """The number that stands for `value` in `dtype`. A float is truncated to an integer."""
    if dtype in FLOATS:
        limit = _FLOAT_LIMITS[dtype]
        if value >= limit or value <= -limit:
            return math.inf if value > 0 else -math.inf
        return float(value)
    if dtype == "bool":
        return bool(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise ArgumentError(f"{value} cannot be converted to {dtype}")
    if not fits(int(value), dtype):
        raise IntegerOverflowError(f"{value} does not fit {dtype}; cast to a wider dtype first")
    return int(value)


def host_array(data: Any) -> tuple[NDArray[Any], str]:
    """`data` in NumPy, without a copy if it is there already, and the name of its dtype."""
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ShapeError(f"cannot make a Var of uneven data: {error}") from None
    dtype = find_dtype(array.dtype)
    if dtype is None:
        if array.dtype == object and all(isinstance(item, int) for item in array.flat):
            raise IntegerOverflowError(f"{max(array.flat, key=abs)} does not fit 64 bits")
        raise DTypeError(f"cannot make a Var of a {type(data).__name__} of dtype {array.dtype}")
    return array, dtype


def array_node(
    data: Any, dtype: str | None = None, narrow: bool = True, placement: Placement | None = None
) -> Node:
    """A node with a copy of `data`. Without a `dtype`, 64 bits become 32 if `narrow`."""
    array, own = host_array(data)
    checked_shape("array", array.shape)
    # An array that is given a dtype is cast. Python's integers have no width to wrap in.
    may_wrap = dtype is not None and isinstance(data, np.ndarray)
    if dtype is None:
        dtype = NARROWED.get(own, own) if narrow and flags.auto_convert_64_to_32 else own
    if dtype == own:
        return from_numpy(array, dtype, placement)
    if own in INTEGERS and dtype in INTEGERS and array.size and not may_wrap:
        for value in (int(array.min()), int(array.max())):
            if not fits(value, dtype):
                wide = "int64" if fits(value, "int64") else "uint64"
                raise IntegerOverflowError(f'{value} does not fit {dtype}; pass dtype="{wide}"')
    with np.errstate(all="ignore"):
        return from_numpy(array, dtype, placement)


def as_node(x: Operand) -> Node:
    return x._node if isinstance(x, Handle) else array_node(x)


def placement_of(x: object) -> Placement:
    """That of a Var, or else the default."""
    return (x._node.device if isinstance(x, Handle) else None) or default_placement()


def as_var(x: Operand, beside: object = None) -> Var:
    """`x` itself if it is a Var, or else `jt.array(x)`, on the device of a Var `beside` it."""
    if isinstance(x, Handle._var_class):
        return x
    node = array_node(x, placement=placement_of(beside))
    return wrap(node, math.prod(node.shape) == 1)


def as_value(x: Operand, dtype: str) -> Node | Number:
    """A value that is about to be stored in `dtype`, converted with no detour through another."""
    if isinstance(x, Handle):
        return x._node
    number = as_number(x)
    return array_node(x, dtype) if number is None else number


def conform(value: Node | Number, shape: Shape, dtype: str) -> Node:
    """The value cast, and then broadcast."""
    if isinstance(value, Node):
        return stretch(cast(value, dtype), shape)
    return constant(fitted(value, dtype), shape, dtype)


class Operands(NamedTuple):
    """The operands of one operator, with the shape that they broadcast to and their promotion."""

    values: list[Node | Number]
    shape: Shape
    dtype: str


def operands_of(name: str, *operands: Operand) -> Operands:
    values: list[Node | Number] = []
    weighted = []
    shapes: list[Shape] = [(1,)]
    for operand in operands:
        if isinstance(operand, Handle):
            node, is_scalar = operand._node, operand._is_scalar
        elif (number := as_number(operand)) is not None:
            values.append(number)
            weighted.append((_NUMBER_DTYPES[type(number)], Weight.NUMBER))
            continue
        else:
            # Beside a 64-bit Var, data keeps its 64 bits.
            node = array_node(operand, narrow=not any(map(_is_wide, operands)))
            is_scalar = math.prod(node.shape) == 1
        values.append(node)
        weighted.append((node.dtype, Weight.SCALAR if is_scalar else Weight.TENSOR))
        shapes.append(node.shape)
    return Operands(values, broadcast_shapes(name, *(shapes[1:] or shapes)), promote(*weighted))


def _is_wide(operand: Operand) -> bool:
    return isinstance(operand, Handle) and ITEMSIZE[operand._node.dtype] == 8
